/*
 * window.h
 *		What window.c, which takes rows in, shares with window_close.c, which emits them.
 */
#ifndef FLOW_WINDOW_H
#define FLOW_WINDOW_H

#include "ops/stage.h"
#include "window/result.h"

struct FlowWindow
{
	FlowStage *stage;
	FlowGrid *grid; /* NULL for sessions, */
	int64 gap;		/* which have this */
	bool early;
	FlowAggregates *aggregates;
	TupleDesc desc; /* of their columns */
	FlowPanes *panes;

	/* Each open window has a timer at its end, whose delay is allowed_lateness. */
	FlowPort *ends;

	/* The end of a key's last session, for as long as a row could fall into that and seem on time. */
	FlowPort *last_session;

	/* For an epoch. */
	FlowInputRow *input;
	FlowOperand *kept_values;
	FlowResult *result;
	char *early_suffix;
	FlowSpan reporting; /* the window whose running value is being emitted */
};

/* The windows that end by this time have closed. */
static inline TimestampTz
flow_window_closed_to(const FlowWindow *window)
{
	return flow_time_minus(window->stage->job->reader->event_clock, window->ends->delay);
}

extern void flow_window_emit_final(FlowCall *call);
extern void flow_window_emit_early(FlowWindow *window);

#endif /* FLOW_WINDOW_H */
