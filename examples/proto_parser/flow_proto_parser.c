/*
 * flow_proto_parser.c
 *		Decodes log records from protobuf, and numbers them within their level.
 */
#include "postgres.h"

#include "extension/flow/flow.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "log_record.pb-c.h"

PG_MODULE_MAGIC;

static void *
allocate(void *unused, size_t size)
{
	return palloc(size);
}

/* flow frees a handler's memory when it returns or fails. */
static void
release(void *unused, void *pointer)
{
}

/* Returns NULL unless the message holds a record whose text the database can store. */
static LogRecord *
decode(const FlowRow *message)
{
	ProtobufCAllocator allocator = {.alloc = allocate, .free = release};
	bytea *data;
	LogRecord *record;

	if (flow_is_null(message, "data"))
		return NULL;
	data = DatumGetByteaPP(flow_get(message, "data", BYTEAOID));
	record = log_record__unpack(&allocator, VARSIZE_ANY_EXHDR(data), (uint8 *) VARDATA_ANY(data));
	if (record == NULL || !pg_verifymbstr(record->text, (int) strlen(record->text), true))
		return NULL;
	return record;
}

FLOW_HANDLER(parse_log_record, call)
{
	LogRecord *record = decode(flow_message(call));
	FlowRow *counts = flow_state(call);
	FlowRow *output = flow_output(call, "records");
	const char *level;
	int64 seen;

	if (record == NULL)
		return;

	switch (record->level)
	{
		case LOG_RECORD__LEVEL__info:
			level = "info";
			seen = flow_get_int64(counts, "infos") + 1;
			flow_set_int64(counts, "infos", seen);
			break;
		case LOG_RECORD__LEVEL__warning:
			level = "warning";
			seen = flow_get_int64(counts, "warnings") + 1;
			flow_set_int64(counts, "warnings", seen);
			break;
		case LOG_RECORD__LEVEL__error:
			level = "error";
			seen = flow_get_int64(counts, "errors") + 1;
			flow_set_int64(counts, "errors", seen);
			break;
		default:
			return;
	}

	flow_set_text(output, "level", cstring_to_text(level));
	flow_set_text(output, "text", cstring_to_text(record->text));
	flow_set_int64(output, "seen_at_level", seen);
	flow_emit(call, "records", output);
}
