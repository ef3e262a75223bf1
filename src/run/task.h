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
} FlowTaskKind;

typedef struct FlowTask
{
	FlowTaskKind kind;
	const FlowPipeline *pipeline;
	int32 part; /* if not a job, these are the negated pipeline and the kind */
	int32 partition;
	char *name;		   /* of the job's computation */
	char *search_path; /* likewise */
	int ordinal;	   /* spreads a pipeline's tasks over its workers */
	List *logs;		   /* the ids of those that a job reads */
	Jsonb *settings;   /* from flow.configure() */
	MemoryContext parent;
	FlowRetry retry;

	/* What has been assembled, in a child of "parent"; NULL if nothing. */
	MemoryContext context;
	union
	{
		FlowJob *job;
		struct FlowIntake *intake;
		struct FlowKeeper *keeper;
	};
} FlowTask;

extern FlowPipeline *flow_pipeline_from_record(const FlowRecord *record);
extern FlowTask *flow_task_create(FlowTaskKind kind, const FlowPipeline *pipeline);
extern List *flow_job_tasks(const FlowPipeline *pipeline);
extern bool flow_task_take_lease(const FlowTask *task, bool wait);
extern FlowOutcome flow_task_run(FlowTask *task, FlowEpoch *epoch);
extern void flow_task_discard(FlowTask *task);
extern char *flow_task_describe(const FlowTask *task);
extern int flow_task_setting(const FlowTask *task, const char *name, int by_default);
extern void flow_task_limit_epoch(const FlowTask *task, List *tasks, FlowEpoch *epoch);

#endif /* FLOW_TASK_H */
