/*
 * attachment.h
 *		A connection that is a companion's: its share of a computation's partitions.
 */
#ifndef FLOW_ATTACHMENT_H
#define FLOW_ATTACHMENT_H

#include "run/duty.h"

typedef struct FlowAttachment
{
	char *pipeline_name;
	char *computation;
	bool sets_timers;

	/* As of the last look. */
	MemoryContext version_context;
	const FlowPipeline *pipeline; /* NULL before the first */
	int32 part;					  /* 0 unless it runs */
	int seat;
	List *duties; /* of all partitions, */
	List *mine;	  /* and its own, */
	List *tasks;  /* with their tasks */
	int timeout_ms;
	FlowListener config;
	FlowListener crew;
	FlowListener progress;
} FlowAttachment;

extern FlowAttachment flow_attachment;

extern void flow_attach_to(const char *pipeline, const char *computation, bool sets_timers);
extern void flow_attachment_refresh(void);
extern FlowDuty *flow_attachment_next_duty(TimestampTz *wake_at);

#endif /* FLOW_ATTACHMENT_H */
