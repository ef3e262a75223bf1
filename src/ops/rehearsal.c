/*
 * rehearsal.c
 *		Tracing to its call an error that only a write shows.
 *
 * Foreign keys, triggers and deferred constraints refuse a row when its call can no
 * longer be taken back, and to write each call's rows on their own would cost more
 * than all the rest.  So after such an error the work is done twice.
 *
 * A rehearsal is an epoch that never commits.  In place of writing its rows it has
 * trials of them, a piece at a time, and keeps the ids of the calls that fail as hints.
 * A trial does what the end of an epoch would, with sinks, fused stages and deferred
 * constraints, in a subtransaction that is always rolled back.
 *
 * The next epoch writes all that is pending before each call with a hint, and has a trial
 * of that call's rows while it can still fail.  Only that sets a message aside, so hints
 * may be wrong.  An error that they miss is narrowed down as any other is.
 *
 * A trial leaves out on_sync and the write-back of states.  So it has no say in a job
 * where those may write other tables, or if it reads the state table.  Nor is there one
 * where a sink writes to another server, which may not take the rows back.
 */
#include "postgres.h"

#include "access/table.h"
#include "base/fault.h"
#include "base/watchdog.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "ops/rehearsal.h"
#include "store/guard.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/* In rows.  A smaller piece has more overhead, and a larger one is written more often if it fails. */
#define LARGEST_PIECE 32

struct FlowRehearsal
{
	FlowStage *stage;
	MemoryContext trial_context;

	/* In the epoch's memory: for each call with pending rows, its first row and its first id. */
	List *first_rows;
	List *first_ids;
	List *ids;

	/* The pending rows that are on trial. */
	int first;
	int end;
};

/* A foreign key that refers to another table only reads it. */
static bool
write_back_has_effects(Oid state_table)
{
	Relation rel = table_open(state_table, NoLock);
	bool has_effects = false;

	for (int i = 0; rel->trigdesc != NULL && i < rel->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &rel->trigdesc->triggers[i];

		has_effects |= TRIGGER_FOR_ROW(trigger->tgtype) &&
					   RI_FKey_trigger_type(trigger->tgfoid) != RI_TRIGGER_FK;
	}
	table_close(rel, NoLock);
	return has_effects;
}

/* For a job's own stage.  Returns NULL unless the epoch is a rehearsal or has hints. */
FlowRehearsal *
flow_rehearsal_begin(FlowStage *stage)
{
	FlowEpoch *epoch = stage->epoch;
	FlowRehearsal *rehearsal;

	epoch->may_rehearse =
		epoch->careful && epoch->max_deliveries > 1 && flow_stage_sets_aside(stage) &&
		stage->job->writers != NIL && !stage->job->bars_trials &&
		!(OidIsValid(stage->state_table) && write_back_has_effects(stage->state_table));
	epoch->rehearsing &= epoch->may_rehearse;
	if (!epoch->may_rehearse || (!epoch->rehearsing && epoch->hints == NIL))
		return NULL;

	rehearsal = palloc0(sizeof(FlowRehearsal));
	rehearsal->stage = stage;
	rehearsal->trial_context =
		AllocSetContextCreate(CurrentMemoryContext, "flow trial", ALLOCSET_DEFAULT_SIZES);
	return rehearsal;
}

/* Ends the epoch.  The next ones do without trials. */
static void
give_up(FlowEpoch *epoch)
{
	epoch->misled = epoch->sets_aside = true;
	elog(ERROR, "a trial cannot tell which message is to blame");
}

/*
 * Has the rows that were written reach all their tables and pass all constraints, so
 * that the next trial sees them and does not answer for them.
 */
static void
complete_writes(FlowStage *stage)
{
	flow_outputs_settle(stage->outputs);
	flow_epoch_fire_deferred(stage->epoch);
}

static void
write_all_before_call(FlowStage *stage)
{
	FlowEpoch *epoch = stage->epoch;
	bool delivering = epoch->delivering;

	epoch->delivering = false;
	flow_guard_watch(stage->state_table);
	stage->op.drain(&stage->op);
	complete_writes(stage);
	if (flow_guard_end_watch())
		give_up(epoch);
	epoch->delivering = delivering;
}

static void
run_trial(void *arg)
{
	const FlowRehearsal *rehearsal = arg;
	FlowStage *stage = rehearsal->stage;

	flow_outputs_write(stage->outputs, rehearsal->first, rehearsal->end);
	flow_outputs_settle(stage->outputs);

	/* SET CONSTRAINTS ALL IMMEDIATE, which ends with the subtransaction. */
	flow_watchdog_enter();
	if (!stage->epoch->in_session)
		AfterTriggerSetState(makeNode(ConstraintsSetStmt));
}

/* Returns the rows' error or NULL.  It lasts until the next trial. */
static ErrorData *
try_rows(FlowRehearsal *rehearsal, int first, int end)
{
	FlowStage *stage = rehearsal->stage;
	FlowEpoch *epoch = stage->epoch;
	MemoryContext caller = MemoryContextSwitchTo(rehearsal->trial_context);
	ErrorData *error;

	CHECK_FOR_INTERRUPTS();
	MemoryContextReset(rehearsal->trial_context);
	rehearsal->first = first;
	rehearsal->end = end;

	flow_guard_watch(stage->state_table);
	epoch->in_trial = true;
	error = flow_dry_run(run_trial, rehearsal);
	epoch->in_trial = false;
	flow_call_abandon();
	flow_outputs_end_trial(stage->outputs);
	MemoryContextSwitchTo(caller);

	/* The stored states are behind, and the error of a part that retries is not for this one. */
	if (flow_guard_end_watch() || !epoch->sets_aside)
		give_up(epoch);
	return error;
}

/* Unlike its place in the epoch, this does not depend on what is set aside before it. */
static int
hash_of_id(const FlowCall *call, const FlowItem *item)
{
	StringInfo path = &call->stage->path;
	int64 origin;

	resetStringInfo(path);
	origin = flow_item_id(call->stage, call->port, item, path);
	appendBinaryStringInfo(path, (char *) &origin, sizeof(origin));
	return (int) hash_combine(hash_bytes((unsigned char *) path->data, path->len),
							  call->port->index);
}

/* Ends the last call's rows and ids, or forgets that call if it has left no rows. */
static void
begin_next_call(FlowRehearsal *rehearsal)
{
	int row = rehearsal->stage->outputs->count;

	if (rehearsal->first_rows != NIL && llast_int(rehearsal->first_rows) == row)
		rehearsal->ids = list_truncate(rehearsal->ids, llast_int(rehearsal->first_ids));
	else
	{
		rehearsal->first_rows = lappend_int(rehearsal->first_rows, row);
		rehearsal->first_ids = lappend_int(rehearsal->first_ids, list_length(rehearsal->ids));
	}
}

static void
note_call(FlowRehearsal *rehearsal, const FlowCall *call)
{
	MemoryContext caller = MemoryContextSwitchTo(rehearsal->stage->epoch_context);

	begin_next_call(rehearsal);
	for (int i = 0; i < call->nitems; i++)
		rehearsal->ids = lappend_int(rehearsal->ids, hash_of_id(call, &call->items[i]));
	MemoryContextSwitchTo(caller);
}

static int
compare_hints(const void *a, const void *b)
{
	return list_int_cmp(a, b);
}

static bool
has_hint(const List *hints, const FlowCall *call)
{
	for (int i = 0; i < call->nitems; i++)
	{
		ListCell id = {.int_value = hash_of_id(call, &call->items[i])};

		if (bsearch(&id, list_head(hints), list_length(hints), sizeof(ListCell), compare_hints))
			return true;
	}
	return false;
}

/* Before each call.  Returns true if its subtransaction must end with flow_rehearsal_judge(). */
bool
flow_rehearsal_meet(FlowRehearsal *rehearsal, const FlowCall *call)
{
	const FlowEpoch *epoch = rehearsal->stage->epoch;

	if (epoch->rehearsing)
		note_call(rehearsal, call);
	if (epoch->rehearsing || !has_hint(epoch->hints, call))
		return false;
	write_all_before_call(rehearsal->stage);
	return true;
}

/* Raises the error that the call's rows would end in.  If there is none, they stay pending. */
void
flow_rehearsal_judge(FlowRehearsal *rehearsal)
{
	FlowStage *stage = rehearsal->stage;
	ErrorData *error = try_rows(rehearsal, 0, stage->outputs->count);

	/* A batch's hint is for all its items, so most of its parts pass. */
	if (error == NULL)
	{
		stage->epoch->wrong_hints += stage->call.nitems == 1;
		return;
	}
	stage->epoch->right_hints++;
	ReThrowError(error);
}

static bool
calls_pass(FlowRehearsal *rehearsal, int first, int count)
{
	FlowStage *stage = rehearsal->stage;
	int first_row = list_nth_int(rehearsal->first_rows, first);
	int end_row = list_nth_int(rehearsal->first_rows, first + count);

	if (try_rows(rehearsal, first_row, end_row) != NULL)
		return false;

	/*
	 * To commit the trial instead would overflow the cache of subtransactions.  Even this
	 * commits one, if a sink sets rows aside.
	 */
	if (stage->epoch->thorough && !flow_epoch_has_many_subtransactions(stage->epoch))
	{
		flow_outputs_write(stage->outputs, first_row, end_row);
		complete_writes(stage);
	}
	return true;
}

/* Of calls that fail together. */
static int
first_to_fail(FlowRehearsal *rehearsal, int first, int count)
{
	while (count > 1)
	{
		int half = count / 2;

		if (calls_pass(rehearsal, first, half))
		{
			first += half;
			count -= half;
		}
		else
			count = half;
	}
	return first;
}

static void
add_hints(const FlowRehearsal *rehearsal, int call)
{
	FlowEpoch *epoch = rehearsal->stage->epoch;
	MemoryContext caller = MemoryContextSwitchTo(epoch->notes);

	for (int i = list_nth_int(rehearsal->first_ids, call);
		 i < list_nth_int(rehearsal->first_ids, call + 1); i++)
		epoch->hints = lappend_int(epoch->hints, list_nth_int(rehearsal->ids, i));
	MemoryContextSwitchTo(caller);
}

/* In place of a drain: finds the calls whose pending rows fail. */
void
flow_rehearsal_search(FlowRehearsal *rehearsal)
{
	FlowOutputs *outputs = rehearsal->stage->outputs;
	MemoryContext caller = MemoryContextSwitchTo(rehearsal->stage->epoch_context);
	int ncalls;
	int largest;

	begin_next_call(rehearsal);
	MemoryContextSwitchTo(caller);
	ncalls = list_length(rehearsal->first_rows) - 1;
	largest = (int) Max((int64) LARGEST_PIECE * ncalls / Max(outputs->count, 1), 1);
	complete_writes(rehearsal->stage);

	/* Pieces shrink where failures are dense. */
	for (int next = 0, size = largest; next < ncalls;)
	{
		int count = Min(size, ncalls - next);

		if (calls_pass(rehearsal, next, count))
		{
			next += count;
			size = Min(size * 2, largest);
		}
		else
		{
			next = first_to_fail(rehearsal, next, count);
			add_hints(rehearsal, next++);
			size = Max(size / 2, 1);
		}
	}

	flow_outputs_discard(outputs);
	list_free(rehearsal->first_rows);
	list_free(rehearsal->first_ids);
	list_free(rehearsal->ids);
	rehearsal->first_rows = rehearsal->first_ids = rehearsal->ids = NIL;
}

/* Before the flush.  If anything was delivered it raises an error, to take the epoch back. */
void
flow_rehearsal_end(FlowRehearsal *rehearsal)
{
	FlowEpoch *epoch = rehearsal->stage->epoch;

	if (epoch->deliveries == 0)
		return;
	flow_stage_settle(rehearsal->stage);
	flow_rehearsal_search(rehearsal);
	list_sort(epoch->hints, list_int_cmp);
	epoch->rehearsed = true;
	elog(ERROR, "the rehearsal is over");
}
