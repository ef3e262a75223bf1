/*
 * bytes.c
 *		Bytes from and for the outside, whose text is UTF-8.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/fault.h"
#include "data/bytes.h"
#include "mb/pg_wchar.h"
#include "utils/json.h"

/* The value must not be toasted. */
FlowBytes
flow_bytes_of(Datum varlena)
{
	return (FlowBytes){VARDATA_ANY(DatumGetPointer(varlena)),
					   (int) VARSIZE_ANY_EXHDR(DatumGetPointer(varlena))};
}

FlowBytes
flow_bytes_of_text(const char *text, int size)
{
	const char *utf8 = pg_server_to_any(text, size, PG_UTF8);

	return (FlowBytes){utf8, utf8 == text ? size : (int) strlen(utf8)};
}

FlowArg
flow_arg_bytes(FlowBytes bytes)
{
	if (bytes.data == NULL)
		return (FlowArg){BYTEAOID, .isnull = true};
	return flow_arg(BYTEAOID, PointerGetDatum(cstring_to_text_with_len(bytes.data, bytes.size)));
}

/* Raises an error unless they are text that the database can hold. */
char *
flow_bytes_to_text(FlowBytes bytes)
{
	char *text = pg_any_to_server(bytes.data, bytes.size, PG_UTF8);

	return text == bytes.data ? pnstrdup(text, bytes.size) : text;
}

static char *
to_hex(FlowBytes bytes)
{
	char *hex = palloc0(2 * (Size) bytes.size + sizeof("\\x"));

	hex_encode(bytes.data, bytes.size, stpcpy(hex, "\\x"));
	return hex;
}

void
flow_append_json_bytes(StringInfo json, FlowBytes bytes)
{
	if (bytes.data == NULL)
		appendStringInfoString(json, "null");
	else if (pg_verify_mbstr(PG_UTF8, bytes.data, bytes.size, true))
		escape_json(json, pnstrdup(bytes.data, bytes.size));
	else
		escape_json(json, to_hex(bytes));
}

typedef struct Reading
{
	FlowBytes bytes;
	char *text;
	Jsonb *json;
} Reading;

static void
read_as_json(void *arg)
{
	Reading *reading = arg;

	reading->text = flow_bytes_to_text(reading->bytes);
	reading->json = DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(reading->text)));
}

/* For users to look at: their JSON, else a string of their text, else of their hex digits. */
Jsonb *
flow_bytes_to_jsonb(FlowBytes bytes)
{
	Reading reading = {bytes};

	if (bytes.data == NULL)
		return JsonbValueToJsonb(&(JsonbValue){.type = jbvNull});
	if (flow_try(read_as_json, &reading) == NULL)
		return reading.json;
	if (reading.text == NULL)
		reading.text = to_hex(bytes);
	return JsonbValueToJsonb(
		&(JsonbValue){.type = jbvString, .val.string = {(int) strlen(reading.text), reading.text}});
}
