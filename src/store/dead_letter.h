/*
 * dead_letter.h
 *		Messages that were set aside.
 */
#ifndef FLOW_DEAD_LETTER_H
#define FLOW_DEAD_LETTER_H

#include "data/message.h"
#include "nodes/pg_list.h"
#include "utils/jsonb.h"

/* A row of flow.dead_letter. */
typedef struct FlowDeadLetter
{
	int64 id;
	int32 pipeline;
	const char *part;
	const char *stream;
	const char *message_id;
	Jsonb *key;		   /* NULL in a sink's */
	Jsonb *message;	   /* NULL for a timer or visit */
	Jsonb *fields;	   /* of the message or, with none, of the key; see data/render.c */
	Jsonb *old_fields; /* of an update */
	bool is_delete;
	Oid row_type; /* of the message */
	TimestampTz event_time;
	TimestampTz arrival;
	const char *error;
	bool is_final; /* its window has closed */
} FlowDeadLetter;

extern FlowDeadLetter flow_dead_letter_of(const char *stream, const FlowBatch *messages, int row,
										  TupleDesc row_desc, Datum old_row);
extern void flow_dead_letter_add(const FlowDeadLetter *letter);

extern List *flow_dead_letters_to_redrive(int32 pipeline, List *parts, int64 after);
extern FlowPlace flow_dead_letter_place(const FlowDeadLetter *letter);
extern bool flow_dead_letter_take(const FlowDeadLetter *letter);
extern void flow_dead_letter_keep(const FlowDeadLetter *letter, const char *error);

#endif /* FLOW_DEAD_LETTER_H */
