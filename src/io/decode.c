/*
 * decode.c
 *		From a connector's record to a row.
 *
 * A JSON value is read as json_populate_record() reads it.  That builds a hash table for
 * each row, so an object of scalars goes from the lexer straight to the input functions.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "base/compat.h"
#include "base/expression.h"
#include "base/plan.h"
#include "data/bytes.h"
#include "data/convert.h"
#include "funcapi.h"
#include "io/decode.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "utils/fmgroids.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* What a column can be given in place of a field.  flow.record_parts() has the same names. */
typedef enum Part
{
	PART_FIELD,
	PART_KEY,
	PART_VALUE,
	PART_HEADERS,
	PART_PARTITION,
	PART_OFFSET,
	PART_TIMESTAMP,
	PART_TOMBSTONE,
} Part;

static const char *const part_names[] = {NULL,		  "key",	"value",	 "headers",
										 "partition", "offset", "timestamp", "tombstone"};

typedef struct Column
{
	const char *name; /* NULL if it is dropped */
	int name_length;
	Part part;
	Oid base_type;
	bool is_domain;
	FmgrInfo input;
	Oid input_parameter;
	int32 typmod;
	char *text; /* of the current record, or NULL */
} Column;

struct FlowDecoder
{
	TupleDesc desc;
	bool is_json;
	bool keeps_tombstones;
	FmgrInfo populate;
	ReturnSetInfo populated; /* has the type that it returns */
	Column columns[FLEXIBLE_ARRAY_MEMBER];
};

/* A field with the name of a column that gets a part is read as json, which cannot fail. */
static void
prepare_populate(FlowDecoder *decoder)
{
	TupleDesc desc = CreateTupleDescCopy(decoder->desc);

	for (int i = 0; i < desc->natts; i++)
	{
		if (decoder->columns[i].part == PART_FIELD)
			continue;
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), decoder->columns[i].name, JSONOID, -1, 0);
		desc->tdtypeid = RECORDOID;
	}
	decoder->populated = (ReturnSetInfo){T_ReturnSetInfo, .expectedDesc = BlessTupleDesc(desc)};
	fmgr_info(F_JSON_POPULATE_RECORD, &decoder->populate);
	decoder->populate.fn_expr = (Node *) makeFuncExpr(
		F_JSON_POPULATE_RECORD, desc->tdtypeid,
		list_make2(makeNullConst(desc->tdtypeid, -1, 0), makeNullConst(JSONOID, -1, 0)), InvalidOid,
		InvalidOid, COERCE_EXPLICIT_CALL);
}

/* "plan" is the connector's. */
FlowDecoder *
flow_decoder_create(const Jsonb *plan, TupleDesc row_desc)
{
	FlowDecoder *decoder =
		palloc0(offsetof(FlowDecoder, columns) + row_desc->natts * sizeof(Column));
	Jsonb *parts = flow_plan_object(plan, "columns");

	decoder->desc = row_desc;
	decoder->is_json = flow_plan_bool(plan, "is_json");
	decoder->keeps_tombstones = !decoder->is_json || flow_plan_text(parts, "tombstone") != NULL;

	for (int i = 0; i < row_desc->natts; i++)
	{
		Form_pg_attribute attr = TupleDescAttr(row_desc, i);
		Column *column = &decoder->columns[i];
		Oid input;

		if (attr->attisdropped)
			continue;
		column->name = NameStr(attr->attname);
		column->name_length = (int) strlen(column->name);
		column->base_type = getBaseType(attr->atttypid);
		column->is_domain = column->base_type != attr->atttypid;
		column->typmod = attr->atttypmod;
		getTypeInputInfo(attr->atttypid, &input, &column->input_parameter);
		fmgr_info(input, &column->input);
		for (Part part = PART_KEY; part <= PART_TOMBSTONE; part++)
		{
			char *name = flow_plan_text(parts, part_names[part]);

			if (name != NULL && strcmp(name, column->name) == 0)
				column->part = part;
		}
	}
	prepare_populate(decoder);
	return decoder;
}

static inline JsonTokenType
next_token(JsonLexContext *lex)
{
	return json_lex(lex) == JSON_SUCCESS ? lex->token_type : JSON_TOKEN_INVALID;
}

/* The current token's text; a string's without its quotes and escapes.  NULL data if it has none. */
static inline FlowBytes
token_text(const JsonLexContext *lex)
{
	FlowBytes token = {lex->token_start, (int) (lex->token_terminator - lex->token_start)};
	JsonLexContext *unescaping;

	if (lex->token_type != JSON_TOKEN_STRING)
		return token;
	if (likely(memchr(token.data, '\\', token.size) == NULL))
		return (FlowBytes){token.data + 1, token.size - 2};

	unescaping = flow_json_lexer(unconstify(char *, token.data), token.size, true);
	if (next_token(unescaping) != JSON_TOKEN_STRING)
		return (FlowBytes){0};
	return (FlowBytes){((StringInfo) unescaping->strval)->data,
					   ((StringInfo) unescaping->strval)->len};
}

/* Fields mostly come in the order of the columns, so the search starts after the last one found. */
static inline Column *
find_column(FlowDecoder *decoder, FlowBytes name, int *next)
{
	for (int tried = 0; tried < decoder->desc->natts; tried++)
	{
		Column *column = &decoder->columns[*next];

		*next = *next + 1 < decoder->desc->natts ? *next + 1 : 0;
		if (column->name != NULL && column->name_length == name.size &&
			memcmp(column->name, name.data, name.size) == 0)
			return column;
	}
	return NULL;
}

/* Gives the columns their texts.  Returns false unless the rest is an object of scalars. */
static bool
read_scalars(FlowDecoder *decoder, JsonLexContext *lex)
{
	int next = 0;

	do
	{
		FlowBytes text = next_token(lex) == JSON_TOKEN_STRING ? token_text(lex) : (FlowBytes){0};
		Column *column = text.data ? find_column(decoder, text, &next) : NULL;

		if (text.data == NULL || next_token(lex) != JSON_TOKEN_COLON)
			return false;
		switch (next_token(lex))
		{
			case JSON_TOKEN_STRING:
			case JSON_TOKEN_NUMBER:
			case JSON_TOKEN_TRUE:
			case JSON_TOKEN_FALSE:
			case JSON_TOKEN_NULL:
				break;
			default:
				return false;
		}
		if (column == NULL)
			continue;

		text = column->base_type == JSONOID || column->base_type == JSONBOID
				   ? (FlowBytes){lex->token_start, (int) (lex->token_terminator - lex->token_start)}
				   : token_text(lex);
		if (text.data == NULL)
			return false;
		column->text = lex->token_type == JSON_TOKEN_NULL ? NULL : pnstrdup(text.data, text.size);
	} while (next_token(lex) == JSON_TOKEN_COMMA);
	return lex->token_type == JSON_TOKEN_OBJECT_END && next_token(lex) == JSON_TOKEN_END;
}

/* Returns true if it has set the values, and false if only the columns' texts. */
static bool
read_object(FlowDecoder *decoder, FlowBytes value, Datum *values, bool *nulls)
{
	int mark = (int) strlen(BYTE_ORDER_MARK);
	LOCAL_FCINFO(call, 2);
	JsonLexContext *lex;
	char *json;

	if (value.size >= mark && memcmp(value.data, BYTE_ORDER_MARK, mark) == 0)
		value = (FlowBytes){value.data + mark, value.size - mark};
	json = pg_any_to_server(value.data, value.size, PG_UTF8);
	if (json != value.data)
		value.size = (int) strlen(json);

	lex = flow_json_lexer(json, value.size, false);
	if (next_token(lex) != JSON_TOKEN_OBJECT_START)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("its value is not a JSON object"));
	if (read_scalars(decoder, lex))
		return false;

	InitFunctionCallInfoData(*call, &decoder->populate, 2, InvalidOid, NULL,
							 (Node *) &decoder->populated);
	call->args[0] = (NullableDatum){.isnull = true};
	call->args[1] = (NullableDatum){PointerGetDatum(cstring_to_text_with_len(json, value.size))};
	flow_deform_row(FunctionCallInvoke(call), decoder->populated.expectedDesc, values, nulls);
	return true;
}

static char *
text_of_part(const Column *column, const FlowEnvelope *envelope)
{
	FlowBytes bytes = column->part == PART_KEY	   ? envelope->key
					  : column->part == PART_VALUE ? envelope->value
												   : envelope->headers;

	switch (column->part)
	{
		case PART_PARTITION:
			return psprintf("%d", envelope->partition);
		case PART_OFFSET:
			return psprintf(INT64_FORMAT, envelope->offset);
		case PART_TOMBSTONE:
			return envelope->value.data == NULL ? "true" : "false";
		case PART_TIMESTAMP:
			return IS_VALID_TIMESTAMP(envelope->time) ? pstrdup(timestamptz_to_str(envelope->time))
													  : NULL;
		default:
			return bytes.data ? flow_bytes_to_text(bytes) : NULL;
	}
}

/* Returns false if the part goes through its text. */
static bool
take_part_as_it_is(const Column *column, const FlowEnvelope *envelope, Datum *value, bool *isnull)
{
	FlowArg arg;

	if (column->base_type == BYTEAOID && (column->part == PART_KEY || column->part == PART_VALUE))
		arg = flow_arg_bytes(column->part == PART_KEY ? envelope->key : envelope->value);
	else if (column->base_type == TIMESTAMPTZOID && column->part == PART_TIMESTAMP &&
			 column->typmod < 0 && IS_VALID_TIMESTAMP(envelope->time))
		arg = flow_arg_time(envelope->time);
	else
		return false;

	if (column->is_domain)
		domain_check(arg.value, arg.isnull, column->input_parameter, NULL, NULL);
	*value = arg.value;
	*isnull = arg.isnull;
	return true;
}

/* Returns false if the record makes no row.  Allocates in the current memory context. */
bool
flow_decode(FlowDecoder *decoder, const FlowEnvelope *envelope, Datum *values, bool *nulls)
{
	bool has_fields = false;

	if (envelope->value.data == NULL && !decoder->keeps_tombstones)
		return false;
	for (int i = 0; i < decoder->desc->natts; i++)
		decoder->columns[i].text = NULL;
	if (decoder->is_json && envelope->value.data != NULL)
		has_fields = read_object(decoder, envelope->value, values, nulls);

	for (int i = 0; i < decoder->desc->natts; i++)
	{
		Column *column = &decoder->columns[i];

		if (column->part == PART_FIELD
				? has_fields
				: take_part_as_it_is(column, envelope, &values[i], &nulls[i]))
			continue;
		if (column->part != PART_FIELD)
			column->text = text_of_part(column, envelope);
		nulls[i] = column->text == NULL;
		values[i] = nulls[i] && !column->is_domain
						? 0
						: InputFunctionCall(&column->input, column->text, column->input_parameter,
											column->typmod);
	}
	return true;
}
