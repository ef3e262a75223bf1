/*
 * task.h
 *		The units of work that workers and sessions run, an epoch at a time.
 */
#ifndef FLOW_TASK_H
#define FLOW_TASK_H

#include "base/catalog.h"
#include "core/job.h"
#include "core/retry.h"

typedef enum FlowTaskKind
{
	FLOW_TASK_INTAKE,
	FLOW_TASK_JOB,
	FLOW_TASK_KEEPER,
	FLOW_TASK_SENDER,
} FlowTaskKind;

typedef struct FlowTask
{
	FlowTaskKind kind;
	const FlowPipeline *pipeline;
	int32 part;		   /* for the intake and the keeper, the negated pipeline */
	int32 partition;   /* for those, the kind; for a sender, -1 */
	char *name;		   /* of its computation or sink */
	char *search_path; /* likewise */
	int ordinal;	   /* spreads a pipeline's tasks over its workers */
	List *logs;		   /* the ids of those that a job reads; a sender's own */
	Jsonb *settings;   /* from flow.configure() */
	MemoryContext parent;
	FlowRetry retry;
	bool is_companions;
	MemoryContext waiting; /* of its epoch, while that is FLOW_WAITING */

	/* What has been assembled, in a child of "parent"; NULL if nothing. */
	MemoryContext context;
	union
	{
		FlowJob *job;
		struct FlowIntake *intake;
		struct FlowKeeper *keeper;
		struct FlowSender *sender;
	};
} FlowTask;

/* Does it take in messages, with their caches and their users' code? */
static inline bool
flow_task_delivers(const FlowTask *task)
{
	return task->kind == FLOW_TASK_INTAKE || task->kind == FLOW_TASK_JOB;
}

extern FlowPipeline *flow_pipeline_from_record(const FlowRecord *record);
extern FlowTask *flow_task_create(FlowTaskKind kind, const FlowPipeline *pipeline);
extern List *flow_job_tasks(const FlowPipeline *pipeline, const char *companion);
extern List *flow_sender_tasks(const FlowPipeline *pipeline);
extern bool flow_task_take_lease(const FlowTask *task, bool wait);
extern FlowOutcome flow_task_run(FlowTask *task, FlowEpoch *epoch);
extern void flow_task_discard(FlowTask *task);
extern char *flow_task_describe(const FlowTask *task);
extern int flow_task_setting(const FlowTask *task, const char *name, int by_default);
extern void flow_task_limit_epoch(const FlowTask *task, List *tasks, FlowEpoch *epoch);

#endif /* FLOW_TASK_H */
