/*
 * message.c
 *		Batches of messages, and their order.
 */
#include "postgres.h"

#include "base/compat.h"
#include "catalog/pg_type_d.h"
#include "data/message.h"

/* "key_desc" may be NULL. */
TupleDesc
flow_message_desc(TupleDesc row_desc, TupleDesc key_desc)
{
	static const Oid field_types[FLOW_FIELDS] = {
		[FLOW_FIELD_EVENT_TIME] = TIMESTAMPTZOID,
		[FLOW_FIELD_ARRIVAL] = TIMESTAMPTZOID,
		[FLOW_FIELD_WATERMARK] = TIMESTAMPTZOID,
		[FLOW_FIELD_POSITION] = INT8OID,
		[FLOW_FIELD_HASH] = INT8OID,
		[FLOW_FIELD_FLAGS] = INT2OID,
		[FLOW_FIELD_ORIGIN] = INT8OID,
		[FLOW_FIELD_PATH] = TEXTOID,
	};
	TupleDesc desc = row_desc;

	for (int i = 0; key_desc != NULL && i < key_desc->natts; i++)
		desc = flow_desc_extend(desc, NULL, TupleDescAttr(key_desc, i)->atttypid);
	for (int i = 0; i < FLOW_FIELDS; i++)
		desc = flow_desc_extend(desc, NULL, field_types[i]);
	return desc;
}

/* The length of a path's first step, which begins with a slash. */
static int
step_length(const char *path, int length)
{
	const char *next = memchr(path + 1, '/', length - 1);

	return next ? (int) (next - path) : length;
}

/* Step by step, the shorter first, so that a parent's tenth child follows its ninth. */
int
flow_path_compare(const text *a, const text *b)
{
	const char *left = VARDATA_ANY(a);
	const char *right = VARDATA_ANY(b);
	int left_length = (int) VARSIZE_ANY_EXHDR(a);
	int right_length = (int) VARSIZE_ANY_EXHDR(b);

	for (int at = 0; at < left_length && at < right_length;)
	{
		int step = step_length(left + at, left_length - at);
		int order = step - step_length(right + at, right_length - at);

		if (order == 0)
			order = memcmp(left + at, right + at, step);
		if (order != 0)
			return order;
		at += step;
	}
	return left_length - right_length;
}

/* A message's id as users see it. */
char *
flow_format_id(const char *stream, int64 origin, const char *path, int path_length)
{
	return psprintf("%s:" INT64_FORMAT "%.*s", stream, origin, path_length, path);
}
