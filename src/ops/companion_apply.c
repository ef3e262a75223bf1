/*
 * companion_apply.c
 *		Doing what a companion's handlers have asked for.
 *
 * The answer is played back as one call of a batch handler.  An answer that breaks the
 * protocol raises an error of a class that never makes a dead letter.
 */
#include "postgres.h"

#include "base/fault.h"
#include "base/watchdog.h"
#include "miscadmin.h"
#include "ops/companion.h"
#include "parser/parse_coerce.h"
#include "store/state.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

static const char *const part_names[FLOW_ANSWER_PARTS] = {
	"cleared",	   "changed",		"outputs",			 "parents",		"parent_counts",
	"event_times", "distribute",	"id_suffixes",		 "timer_items", "timer_actions",
	"timer_times", "timer_streams", "timer_event_times", "deferred",	"failed",
	"errors",	   "sqlstates",		"set_aside"};

typedef struct Values
{
	const char *name;
	Datum *values;
	bool *nulls;
	int count;

	/* A column's. */
	int column;
	FlowCast *cast;
	bool is_literal;
} Values;

typedef enum Fate
{
	HANDLED,
	DEFERRED,
	FAILED,
} Fate;

typedef struct Answer
{
	FlowCompanion *companion;
	FlowStage *stage;
	Values parts[FLOW_ANSWER_PARTS];
	Fate *fates; /* of each item */
	int *handled;
	int nhandled;
	int noted; /* items that the generator has been told of */
} Answer;

/* "stream" is NULL for the state. */
void
flow_companion_give_column(FlowCompanion *companion, const char *stream, const char *name,
						   ArrayType *values)
{
	FlowStage *stage = companion->stage;
	MemoryContext caller = MemoryContextSwitchTo(companion->batch_context);
	FlowGivenColumn *given = palloc(sizeof(FlowGivenColumn));

	if (stream == NULL)
		flow_state(&stage->call);
	given->output = stream ? flow_outputs_find(stage->outputs, stream) : NULL;
	given->column = flow_require_column(stream ? given->output->desc : stage->state_desc, name);
	given->values = DatumGetArrayTypePCopy(PointerGetDatum(values));
	companion->columns = lappend(companion->columns, given);
	MemoryContextSwitchTo(caller);
}

static Values
read_array(const char *name, ArrayType *array)
{
	Values result = {name};
	int16 typlen;
	bool byval;
	char align;

	if (array == NULL)
		return result;
	if (ARR_NDIM(array) > 1)
		flow_refuse_companion("\"%s\" has more than one dimension", name);
	get_typlenbyvalalign(ARR_ELEMTYPE(array), &typlen, &byval, &align);
	deconstruct_array(array, ARR_ELEMTYPE(array), typlen, byval, align, &result.values,
					  &result.nulls, &result.count);
	return result;
}

static void
check_count(const Values *values, int count)
{
	if (values->count != count)
		flow_refuse_companion("\"%s\" has %d elements, not %d", values->name, values->count, count);
}

/* The parts from "first" to "last" go with the part "leader", and may be left out. */
static void
check_group(const Answer *answer, FlowAnswerPart leader, FlowAnswerPart first, FlowAnswerPart last)
{
	for (FlowAnswerPart part = first; part <= last; part++)
	{
		if (answer->parts[part].count > 0)
			check_count(&answer->parts[part], answer->parts[leader].count);
	}
}

static inline bool
has_value(const Values *values, int index)
{
	return index < values->count && !values->nulls[index];
}

static inline char *
text_at(const Values *values, int index)
{
	return has_value(values, index) ? TextDatumGetCString(values->values[index]) : NULL;
}

static inline int
number_at(const Values *values, int index, int least, int most)
{
	if (unlikely(!has_value(values, index) || DatumGetInt32(values->values[index]) < least ||
				 DatumGetInt32(values->values[index]) > most))
		flow_refuse_companion("element %d of \"%s\" is not a number from %d to %d", index + 1,
							  values->name, least, most);
	return DatumGetInt32(values->values[index]);
}

/* The place from 0 of an item that has been handled. */
static inline int
item_at(const Answer *answer, FlowAnswerPart part, int index)
{
	int item = number_at(&answer->parts[part], index, 1, answer->companion->batch.count) - 1;

	if (unlikely(answer->fates[item] != HANDLED))
		flow_refuse_companion("item %d of \"%s\" is deferred or has failed", item + 1,
							  part_names[part]);
	return item;
}

/* A list of Values.  Each must have "count" elements. */
static List *
read_columns(const Answer *answer, const FlowOutput *output, TupleDesc desc, int count)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, answer->companion->columns)
	{
		const FlowGivenColumn *given = lfirst(cell);
		Oid type = ARR_ELEMTYPE(given->values);
		Form_pg_attribute attr;
		Values *values;

		if (given->output != output)
			continue;
		attr = TupleDescAttr(desc, given->column);
		values = palloc(sizeof(Values));
		*values = read_array(NameStr(attr->attname), given->values);
		check_count(values, count);
		values->column = given->column;
		values->is_literal =
			type == TEXTOID && !can_coerce_type(1, &type, &attr->atttypid, COERCION_ASSIGNMENT);
		if (!values->is_literal && !can_coerce_type(1, &type, &attr->atttypid, COERCION_ASSIGNMENT))
			flow_refuse_companion("column \"%s\" is of type %s, not %s", values->name,
								  format_type_be(attr->atttypid), format_type_be(type));
		values->cast = flow_cast_prepare(values->is_literal ? UNKNOWNOID : type, -1, attr);
		columns = lappend(columns, values);
	}
	return columns;
}

static inline Datum
column_value(const Values *column, int index, bool *isnull)
{
	Datum value = column->values[index];

	*isnull = column->nulls[index];
	if (column->is_literal && !*isnull)
		value = CStringGetDatum(TextDatumGetCString(value));
	return column->cast ? flow_cast(column->cast, value, isnull) : value;
}

static int
read_sqlstate(const char *code)
{
	if (code == NULL)
		return ERRCODE_EXTERNAL_ROUTINE_EXCEPTION;
	if (strlen(code) != 5 || strspn(code, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") != 5)
		flow_refuse_companion("\"%s\" is not an SQLSTATE", code);
	return MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]);
}

/* Sets the item aside, or ends the epoch with its error.  "item" is -1 for the batch. */
static void
take_failure(Answer *answer, int index, int item)
{
	FlowStage *stage = answer->stage;
	const Values *set_aside = &answer->parts[FLOW_SET_ASIDE];
	bool is_asked = has_value(set_aside, index) && DatumGetBool(set_aside->values[index]);
	const char *message = text_at(&answer->parts[FLOW_ERRORS], index);
	int sqlstate = read_sqlstate(text_at(&answer->parts[FLOW_SQLSTATES], index));
	bool is_its_fault = flow_fault_of(&(ErrorData){.sqlerrcode = sqlstate}) == FLOW_FAULT_MESSAGE;

	message = message && message[0] ? message : "the companion's handler failed";
	if (item >= 0 && (is_asked || (is_its_fault && flow_stage_sets_aside(stage))))
	{
		answer->fates[item] = FAILED;
		flow_stage_set_aside(stage, flow_companion_select(answer->companion, item)->item, message);
		return;
	}

	/* So that the next epoch stops short of it. */
	if (item >= 0 && answer->companion->batch.errands[item].delivery >= 0)
	{
		stage->epoch->deliveries = answer->companion->batch.errands[item].delivery;
		stage->epoch->delivering = true;
	}
	ereport(ERROR, errcode(sqlstate), errmsg_internal("%s", message));
}

/* Returns which items are deferred. */
static const bool *
read_fates(Answer *answer)
{
	const FlowErrands *batch = &answer->companion->batch;
	bool *is_deferred = palloc0(batch->count);
	int *handled_of_key = palloc0((list_length(answer->companion->keys) + 1) * sizeof(int));

	for (int i = 0; i < answer->parts[FLOW_DEFERRED].count; i++)
	{
		int item = item_at(answer, FLOW_DEFERRED, i);

		answer->fates[item] = DEFERRED;
		is_deferred[item] = true;
	}
	for (int i = 0; answer->parts[FLOW_DEFERRED].count > 0 && i < batch->count; i++)
	{
		int *handled = &handled_of_key[batch->errands[i].group->place];

		if (is_deferred[i] ? *handled == 0 : *handled < 0)
			flow_refuse_companion("only a key's last items can be deferred, and not its first");
		*handled = is_deferred[i] ? -1 : 1;
	}

	for (int i = 0; i < answer->parts[FLOW_FAILED].count; i++)
	{
		if (number_at(&answer->parts[FLOW_FAILED], i, 0, batch->count) > 0)
			take_failure(answer, i, item_at(answer, FLOW_FAILED, i));
		else if (batch->count > 1)
			take_failure(answer, i, -1);
		else if (answer->fates[0] == HANDLED)
			take_failure(answer, i, 0);
	}
	for (int i = 0; i < batch->count; i++)
	{
		if (answer->fates[i] == HANDLED)
			answer->handled[answer->nhandled++] = i;
	}
	return is_deferred;
}

static inline FlowEntry *
entry_at(const Answer *answer, FlowAnswerPart part, int index)
{
	List *keys = answer->companion->keys;
	int place = number_at(&answer->parts[part], index, 1, list_length(keys));

	return ((FlowGroup *) list_nth(keys, place - 1))->entry;
}

static void
apply_states(const Answer *answer)
{
	FlowStage *stage = answer->stage;
	FlowStore *store = stage->store;
	int count = answer->parts[FLOW_CHANGED_KEYS].count;
	List *columns = read_columns(answer, NULL, stage->state_desc, count);
	int key_column = 0;
	ListCell *cell;

	if (count == 0 && answer->parts[FLOW_CLEARED].count == 0)
		return;
	flow_state(&stage->call);
	while (key_column < stage->state_desc->natts && !flow_state_is_key(store, key_column))
		key_column++;

	for (int i = 0; i < answer->parts[FLOW_CLEARED].count; i++)
	{
		flow_state_clear(store, entry_at(answer, FLOW_CLEARED, i));
		flow_state_open(store, entry_at(answer, FLOW_CLEARED, i));
	}
	for (int i = 0; i < count; i++)
	{
		FlowEntry *entry = entry_at(answer, FLOW_CHANGED_KEYS, i);

		CHECK_FOR_INTERRUPTS();
		foreach(cell, columns)
		{
			bool isnull;
			Datum value = column_value(lfirst(cell), i, &isnull);

			flow_state_set(store, entry, ((Values *) lfirst(cell))->column, value, isnull);
		}

		/* This makes the row of a table that has only its key. */
		if (!entry->exists && key_column < stage->state_desc->natts)
			flow_state_set(store, entry, key_column, flow_state_values(store, entry)[key_column],
						   false);
		flow_stage_close_state(stage, entry);
	}
}

/* A source's watermark moves between its producers' transactions, so in step with the rows. */
static void
note_messages(Answer *answer, int end)
{
	for (; answer->stage->generator != NULL && answer->noted < end; answer->noted++)
		flow_generator_note_message(answer->stage->generator,
									&answer->companion->batch.items[answer->noted].message);
}

/* Sets the row's parents, and makes the first of them the current item. */
static FlowEmitOptions
read_options(Answer *answer, int row, int *next_parent)
{
	const Values *parts = answer->parts;
	int count = has_value(&parts[FLOW_PARENT_COUNTS], row)
					? number_at(&parts[FLOW_PARENT_COUNTS], row, 0, parts[FLOW_PARENTS].count)
					: 1;
	int *parents = count > 0 ? palloc(count * sizeof(int)) : answer->handled;
	FlowEmitOptions options = {
		.has_event_time = has_value(&parts[FLOW_EVENT_TIMES], row),
		.hidden = has_value(&parts[FLOW_DISTRIBUTE], row) &&
				  !DatumGetBool(parts[FLOW_DISTRIBUTE].values[row]),
		.id_suffix = text_at(&parts[FLOW_ID_SUFFIXES], row),
		.parents = parents,
		.nparents = count,
	};
	FlowCall *call;

	if (options.has_event_time)
		options.event_time = DatumGetTimestampTz(parts[FLOW_EVENT_TIMES].values[row]);
	for (int i = 0; i < count; i++)
		parents[i] = item_at(answer, FLOW_PARENTS, (*next_parent)++);
	if (answer->nhandled == 0)
		flow_refuse_companion("a row has no parent, as no item was handled");
	note_messages(answer, parents[0] + 1);
	call = flow_companion_select(answer->companion, parents[0]);

	/* The lineage of a whole batch is worked out once. */
	if (count == 0 && answer->nhandled == call->nitems)
		call->item = NULL;
	else if (count == 0)
		options.nparents = answer->nhandled;
	return options;
}

static void
apply_outputs(Answer *answer)
{
	FlowStage *stage = answer->stage;
	List *outputs = stage->outputs->outputs;
	const Values *targets = &answer->parts[FLOW_OUTPUTS];
	int *counts = palloc0(list_length(outputs) * sizeof(int));
	List **columns = palloc(list_length(outputs) * sizeof(List *));
	Datum values[MaxTupleAttributeNumber];
	bool nulls[MaxTupleAttributeNumber];
	int next_parent = 0;
	ListCell *cell;

	for (int row = 0; row < targets->count; row++)
		counts[number_at(targets, row, 1, list_length(outputs)) - 1]++;
	for (int i = 0; i < list_length(outputs); i++)
	{
		const FlowOutput *output = list_nth(outputs, i);

		columns[i] = read_columns(answer, output, output->desc, counts[i]);
		counts[i] = 0;
	}

	stage->call.has_lineage = false;
	for (int row = 0; row < targets->count; row++)
	{
		int place = DatumGetInt32(targets->values[row]) - 1;
		FlowOutput *output = list_nth(outputs, place);
		MemoryContext caller = MemoryContextSwitchTo(stage->call_context);
		FlowEmitOptions options = read_options(answer, row, &next_parent);

		CHECK_FOR_INTERRUPTS();
		memset(values, 0, output->desc->natts * sizeof(Datum));
		memset(nulls, true, output->desc->natts);
		foreach(cell, columns[place])
		{
			int column = ((Values *) lfirst(cell))->column;

			values[column] = column_value(lfirst(cell), counts[place], &nulls[column]);
		}
		counts[place]++;
		flow_emit_values(&stage->call, output, output->desc, values, nulls, &options);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(stage->call_context);
		if (stage->outputs->full)
			stage->op.drain(&stage->op);
	}
	check_count(&answer->parts[FLOW_PARENTS], next_parent);
	note_messages(answer, answer->companion->batch.count);
}

static FlowTimerAction
timer_action(const Answer *answer, int index)
{
	const char *action = text_at(&answer->parts[FLOW_TIMER_ACTIONS], index);
	bool has_time = has_value(&answer->parts[FLOW_TIMER_TIMES], index);

	if (action != NULL && strcmp(action, "cancel") == 0)
		return has_time ? FLOW_TIMER_CANCEL : FLOW_TIMER_CANCEL_ALL;
	if (action == NULL || !has_time || (strcmp(action, "add") != 0 && strcmp(action, "set") != 0))
		flow_refuse_companion("timer action %d is not add or set with a time, nor cancel",
							  index + 1);
	if (!answer->stage->epoch->sets_timers)
		flow_refuse_companion("a companion that has attached with timers => false has set one");
	return strcmp(action, "add") == 0 ? FLOW_TIMER_ADD : FLOW_TIMER_SET;
}

static void
apply_timers(const Answer *answer)
{
	const Values *times = &answer->parts[FLOW_TIMER_TIMES];
	const Values *event_times = &answer->parts[FLOW_TIMER_EVENT_TIMES];

	for (int i = 0; i < answer->parts[FLOW_TIMER_ITEMS].count; i++)
	{
		TimestampTz at = has_value(times, i) ? DatumGetTimestampTz(times->values[i]) : 0;

		flow_change_timers(
			flow_companion_select(answer->companion, item_at(answer, FLOW_TIMER_ITEMS, i)),
			timer_action(answer, i), text_at(&answer->parts[FLOW_TIMER_STREAMS], i), at,
			has_value(event_times, i) ? DatumGetTimestampTz(event_times->values[i]) : at);
	}
}

/* Returns which items are deferred, in the batch's memory context. */
const bool *
flow_companion_apply(FlowCompanion *companion)
{
	MemoryContext caller = MemoryContextSwitchTo(companion->batch_context);
	FlowStage *stage = companion->stage;
	Answer answer = {companion, stage, .fates = palloc0(companion->batch.count * sizeof(Fate)),
					 .handled = palloc(companion->batch.count * sizeof(int))};
	const bool *is_deferred;

	for (FlowAnswerPart part = 0; part < FLOW_ANSWER_PARTS; part++)
		answer.parts[part] = read_array(part_names[part], companion->answer[part]);
	check_group(&answer, FLOW_OUTPUTS, FLOW_PARENT_COUNTS, FLOW_ID_SUFFIXES);
	check_group(&answer, FLOW_TIMER_ITEMS, FLOW_TIMER_ACTIONS, FLOW_TIMER_EVENT_TIMES);
	check_group(&answer, FLOW_FAILED, FLOW_ERRORS, FLOW_SET_ASIDE);

	is_deferred = read_fates(&answer);
	flow_watchdog_enter();
	apply_states(&answer);
	flow_watchdog_leave();
	apply_outputs(&answer);
	apply_timers(&answer);

	flow_call_apply_timers(&stage->call);
	for (int i = 0; stage->expiry != NULL && i < answer.nhandled; i++)
		flow_stage_postpone_expiry(stage, &companion->batch.items[answer.handled[i]]);
	MemoryContextSwitchTo(caller);
	return is_deferred;
}
