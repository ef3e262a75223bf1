/*
 * dead_letter.h
 *		Messages that were set aside.
 */
#ifndef FLOW_DEAD_LETTER_H
#define FLOW_DEAD_LETTER_H

#include "utils/jsonb.h"
#include "utils/timestamp.h"

typedef struct FlowDeadLetter
{
	int32 pipeline;
	const char *computation;
	const char *stream;
	const char *message_id;
	Jsonb *key;
	Jsonb *message; /* NULL for a timer */
	TimestampTz event_time;
	const char *error;
} FlowDeadLetter;

extern void flow_dead_letter_add(const FlowDeadLetter *letter);

#endif /* FLOW_DEAD_LETTER_H */
