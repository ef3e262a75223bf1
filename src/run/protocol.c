/*
 * protocol.c
 *		The SQL functions of docs/companion-protocol.md.
 *
 * flow.await_work() chooses a partition, which is then the connection's turn.  flow.fetch()
 * begins its epoch, and flow.apply() goes on with it.  The epoch outlasts those statements, so
 * its resources are the transaction's, which is why they cannot be in a savepoint.  What a worker
 * does after an epoch's transaction is left to the next flow.await_work().
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "base/compat.h"
#include "base/role.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "ops/companion.h"
#include "run/attachment.h"
#include "run/wait.h"
#include "storage/proc.h"
#include "store/guard.h"
#include "utils/acl.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

typedef enum Phase
{
	PHASE_CHOSEN,
	PHASE_RUNNING, /* a batch is out, or being applied */
	PHASE_OVER,	   /* but not committed */
	PHASE_COMMITTED,
	PHASE_ABORTED,
} Phase;

static FlowDuty *turn = NULL;
static Phase phase;
static FlowEpoch epoch;
static FlowOutcome outcome;
static bool was_marked;
static bool is_fetched;	   /* the batch that is out */
static ErrorData *failure; /* that aborted it, if that was flow's to see */

/* The owner's code may be running, and must not reach into the epoch. */
static bool is_inside = false;

/* It covers a statement that is stuck, as on a client that does not read. */
static TimeoutId hang_timeout = MAX_TIMEOUTS;
static TimestampTz hang_deadline;

static void
end_connection(void)
{
	ProcDiePending = InterruptPending = true;
	SetLatch(MyLatch);
}

static void
restart_hang_timeout(void)
{
	hang_deadline = flow_after_ms(flow_attachment.timeout_ms);
	if (flow_attachment.timeout_ms > 0)
		enable_timeout_at(hang_timeout, hang_deadline);
}

/* An error that reaches the client cancels all timeouts, and the epoch outlasts one in a savepoint. */
static void
resume_hang_timeout(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (turn != NULL && (phase == PHASE_RUNNING || phase == PHASE_OVER) && !is_inside &&
		flow_attachment.timeout_ms > 0 && !get_timeout_active(hang_timeout))
		enable_timeout_at(hang_timeout, hang_deadline);
}

static void
end_transaction(XactEvent event, void *arg)
{
	if (turn == NULL || (phase != PHASE_RUNNING && phase != PHASE_OVER))
		return;
	if (event == XACT_EVENT_PRE_PREPARE)
		flow_refuse_companion("cannot PREPARE a companion's epoch");
	if (event == XACT_EVENT_PRE_COMMIT && phase == PHASE_RUNNING)
		flow_refuse_companion("cannot commit while a batch has been fetched and not applied");
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT)
		return;
	phase = event == XACT_EVENT_COMMIT ? PHASE_COMMITTED : PHASE_ABORTED;
	flow_guarded_table = InvalidOid;
	disable_timeout(hang_timeout, false);
}

static void
check_between_epochs(void)
{
	if (turn != NULL && (phase == PHASE_RUNNING || phase == PHASE_OVER))
		flow_refuse_companion("the transaction has an epoch, and must end first");
}

/* flow.attach(p, computation, timers) */
PG_FUNCTION_INFO_V1(flow_attach);
Datum
flow_attach(PG_FUNCTION_ARGS)
{
	FlowRecord *row;

	PreventCommandDuringRecovery("flow.attach()");
	check_between_epochs();
	row = flow_user_sql("SELECT flow.companion_layout($1, $2, $3) AS layout",
						flow_arg_oid(GetUserId()), flow_arg_passed(TEXTOID, 0),
						flow_arg_passed(TEXTOID, 1));
	if (hang_timeout == MAX_TIMEOUTS)
	{
		epoch.notes = AllocSetContextCreate(TopMemoryContext, "flow failure", ALLOCSET_SMALL_SIZES);
		RegisterXactCallback(end_transaction, NULL);
		RegisterSubXactCallback(resume_hang_timeout, NULL);
		hang_timeout = RegisterTimeout(USER_TIMEOUT, end_connection);
		flow_keep_freed_memory();
	}

	turn = NULL;

	flow_attach_to(text_to_cstring(PG_GETARG_TEXT_PP(0)), text_to_cstring(PG_GETARG_TEXT_PP(1)),
				   PG_ARGISNULL(2) || PG_GETARG_BOOL(2));
	return JsonbPGetDatum(flow_record_jsonb(row, "layout"));
}

static void
close_turn(void)
{
	FlowDuty *duty = turn;
	bool is_reported;

	turn = NULL;
	if (phase == PHASE_COMMITTED)
	{
		flow_duty_schedule(duty, &epoch, outcome);
		return;
	}

	/* If the epoch had closed its mark, that has been rolled back. */
	duty->crashes.is_marked |= was_marked;
	flow_crash_end_attempt(&duty->crashes, duty->task, &epoch, FLOW_BLOCKED);
	if (phase == PHASE_CHOSEN)
		return;

	flow_task_discard(duty->task);
	if (failure == NULL)
		failure = &(ErrorData){.sqlerrcode = ERRCODE_TRANSACTION_ROLLBACK,
							   .message = "the companion's transaction was rolled back"};
	is_reported = flow_retry_failed(&duty->task->retry, &epoch, failure);
	flow_duty_back_off(duty, &epoch, is_reported);
	if (is_reported)
		flow_duty_record_failure(duty, &epoch, failure);
}

static void
keep_failure(void)
{
	MemoryContext caller = MemoryContextSwitchTo(epoch.notes);

	failure = CopyErrorData();
	MemoryContextSwitchTo(caller);
}

/* Returns false if there is no work yet, and then sets when to look again. */
static bool
choose_turn(TimestampTz *wake_at)
{
	FlowDuty *duty;

	if (turn != NULL)
		close_turn();
	flow_attachment_refresh();

	while ((duty = flow_attachment_next_duty(wake_at)) != NULL)
	{
		MemoryContext caller = CurrentMemoryContext;
		volatile bool may_run = false;

		flow_duty_prepare(duty, flow_attachment.tasks, &epoch);
		MemoryContextSwitchTo(caller);
		turn = duty;
		failure = NULL;
		was_marked = false;
		phase = PHASE_CHOSEN;
		PG_TRY();
		{
			may_run = flow_crash_begin_attempt(&duty->crashes, duty->task, &epoch);
		}
		PG_CATCH();
		{
			phase = PHASE_ABORTED;
			keep_failure();
			PG_RE_THROW();
		}
		PG_END_TRY();
		was_marked = duty->crashes.is_marked;
		if (may_run)
			return true;
		close_turn();
		flow_duty_schedule(duty, &epoch, FLOW_BLOCKED);
	}
	return false;
}

static void
check_attached(void)
{
	if (flow_attachment.computation == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this connection is not a companion's"),
				errhint("Call flow.attach() first."));
}

/* CALL flow.await_work(timeout) */
PG_FUNCTION_INFO_V1(flow_await_work);
Datum
flow_await_work(PG_FUNCTION_ARGS)
{
	TimestampTz deadline = flow_deadline(fcinfo, 0);
	TimestampTz wake_at = FLOW_TIME_MAX;
	MemoryContext scratch;

	check_attached();
	if (flow_call_is_atomic(fcinfo))
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("flow.await_work() cannot run inside a transaction"),
				errhint("Commit or roll back first."));
	check_between_epochs();

	SPI_connect_ext(SPI_OPT_NONATOMIC);
	scratch = AllocSetContextCreate(CurrentMemoryContext, "flow await", ALLOCSET_DEFAULT_SIZES);
	for (bool is_first = true;; is_first = false)
	{
		bool has_turn;

		if (is_first && IsolationUsesXactSnapshot())
			flow_begin_look();
		MemoryContextSwitchTo(scratch);
		MemoryContextReset(scratch);
		PushActiveSnapshot(GetTransactionSnapshot());
		has_turn = choose_turn(&wake_at);
		PopActiveSnapshot();
		if (has_turn || GetCurrentTimestamp() >= deadline)
			break;

		flow_begin_look();
		flow_sleep_for(&flow_attachment.progress, Min(wake_at, deadline));
	}

	/* What it has recorded must outlast the epoch, even where that follows with no Sync. */
	SPI_commit();
	SPI_finish();
	PG_RETURN_VOID();
}

static FlowCompanion *
current_companion(void)
{
	return turn != NULL && phase == PHASE_RUNNING && !is_inside && turn->task->waiting != NULL
			   ? ((FlowStage *) turn->task->job->op)->companion
			   : NULL;
}

static void
check_caller(void)
{
	if (!has_privs_of_role(GetUserId(), turn->task->pipeline->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of pipeline \"%s\"", turn->task->pipeline->name),
				errhint("Use a role that has its owner's privileges."));
}

static void
end_epoch(void)
{
	phase = PHASE_OVER;
	flow_crash_end_attempt(&turn->crashes, turn->task, &epoch, outcome);
	if (epoch.has_remote_writes)
		XLogFlush(XactLastRecEnd);
}

/* Runs the turn's epoch up to its next batch, or its end. */
static void
run_turn(void)
{
	ResourceOwner statement = CurrentResourceOwner;
	int guc_level = NewGUCNestLevel();

	check_caller();
	if (IsSubTransaction() || (flow_epoch_is_running() && turn->task->waiting == NULL))
		flow_refuse_companion(
			"flow.fetch() and flow.apply() cannot be in a savepoint or a handler");
	if (LockTimeout == 0)
		flow_set_in_scope("lock_timeout", psprintf("%d", flow_duty_lock_timeout(turn)));
	disable_timeout(hang_timeout, false);

	phase = PHASE_RUNNING;
	is_fetched = false;
	epoch.out_of_time = GetCurrentTimestamp() > epoch.now + epoch.duration && turn->task->waiting;
	flow_guarded_table = InvalidOid;
	PG_TRY();
	{
		is_inside = true;
		CurrentResourceOwner = TopTransactionResourceOwner;
		outcome = flow_task_run(turn->task, &epoch);
		CurrentResourceOwner = statement;
		is_inside = false;
	}
	PG_CATCH();
	{
		is_inside = false;
		keep_failure();
		PG_RE_THROW();
	}
	PG_END_TRY();
	AtEOXact_GUC(false, guc_level);

	if (outcome == FLOW_WAITING)
		flow_guarded_table = current_companion()->stage->state_table;
	else
		end_epoch();
	restart_hang_timeout();
}

static void
begin_epoch(void)
{
	if (IsolationUsesXactSnapshot())
		flow_refuse_companion("a companion's transaction must be READ COMMITTED");

	/* The owner's deferred triggers must not wait for the commit, and run as the caller. */
	if (turn->task->pipeline->owner != GetUserId())
		AfterTriggerSetState(makeNode(ConstraintsSetStmt));
	if (flow_plan_bool(turn->task->settings, "at_least_once"))
		flow_set_for_transaction("synchronous_commit", "off");
	epoch.now = GetCurrentTimestamp();
	epoch.sets_timers = flow_attachment.sets_timers;
	run_turn();
}

/* flow.fetch() */
PG_FUNCTION_INFO_V1(flow_fetch);
Datum
flow_fetch(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Datum values[4];
	bool nulls[lengthof(values)] = {0};
	FlowCompanion *companion;

	check_attached();
	InitMaterializedSRF(fcinfo, 0);
	if (turn != NULL && phase == PHASE_CHOSEN)
		begin_epoch();
	companion = current_companion();
	if (companion == NULL)
		return 0;
	check_caller();
	restart_hang_timeout();
	is_fetched = true;
	flow_companion_outline(companion, &values[0], &values[1], &values[2]);
	values[3] = JsonbPGetDatum(companion->layout);
	nulls[3] = companion->number > 1;
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	return 0;
}

static char *
text_argument(FunctionCallInfo fcinfo, int place, bool is_required)
{
	if (PG_ARGISNULL(place) && is_required)
		flow_refuse_companion("argument %d cannot be NULL", place + 1);
	return PG_ARGISNULL(place) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(place));
}

static bool
flag_argument(FunctionCallInfo fcinfo, int place)
{
	return !PG_ARGISNULL(place) && PG_GETARG_BOOL(place);
}

/* Casts and defaults are the owner's code.  "type_place" is the argument that gives the type. */
static Datum
fetch_array(FunctionCallInfo fcinfo, int type_place,
			Datum (*fetch)(FlowCompanion *companion, FunctionCallInfo fcinfo, Oid type))
{
	FlowCompanion *companion = current_companion();
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, type_place);
	FlowRoleScope scope;
	Datum array;

	if (companion == NULL)
		return PointerGetDatum(construct_empty_array(type));
	check_caller();
	scope = flow_role_enter_owner(turn->task->pipeline->owner, turn->task->search_path);
	PG_TRY();
	{
		is_inside = true;
		array = fetch(companion, fcinfo, type);
	}
	PG_FINALLY();
	{
		is_inside = false;
	}
	PG_END_TRY();
	flow_role_leave(scope);
	return array;
}

static Datum
fetch_messages(FlowCompanion *companion, FunctionCallInfo fcinfo, Oid type)
{
	return flow_companion_messages(companion, text_argument(fcinfo, 0, true),
								   text_argument(fcinfo, 1, true), flag_argument(fcinfo, 3), type);
}

static Datum
fetch_keys(FlowCompanion *companion, FunctionCallInfo fcinfo, Oid type)
{
	return flow_companion_keys(companion, PG_ARGISNULL(0) ? 0 : PG_GETARG_INT32(0), type);
}

static Datum
fetch_states(FlowCompanion *companion, FunctionCallInfo fcinfo, Oid type)
{
	return flow_companion_states(companion, text_argument(fcinfo, 0, true),
								 flag_argument(fcinfo, 2), type);
}

static Datum
fetch_items(FlowCompanion *companion, FunctionCallInfo fcinfo, Oid type)
{
	return flow_companion_facts(companion, text_argument(fcinfo, 0, true),
								text_argument(fcinfo, 2, false), type);
}

PG_FUNCTION_INFO_V1(flow_fetch_messages);
Datum
flow_fetch_messages(PG_FUNCTION_ARGS)
{
	return fetch_array(fcinfo, 2, fetch_messages);
}

PG_FUNCTION_INFO_V1(flow_fetch_keys);
Datum
flow_fetch_keys(PG_FUNCTION_ARGS)
{
	return fetch_array(fcinfo, 1, fetch_keys);
}

PG_FUNCTION_INFO_V1(flow_fetch_states);
Datum
flow_fetch_states(PG_FUNCTION_ARGS)
{
	return fetch_array(fcinfo, 1, fetch_states);
}

PG_FUNCTION_INFO_V1(flow_fetch_items);
Datum
flow_fetch_items(PG_FUNCTION_ARGS)
{
	return fetch_array(fcinfo, 1, fetch_items);
}

static FlowCompanion *
companion_with_batch(void)
{
	check_attached();
	if (current_companion() == NULL || !is_fetched)
		flow_refuse_companion("no batch has been fetched");
	check_caller();
	return current_companion();
}

/* flow.apply_state(name, values) and flow.apply_output(stream, name, values) */
PG_FUNCTION_INFO_V1(flow_apply_column);
Datum
flow_apply_column(PG_FUNCTION_ARGS)
{
	int last = PG_NARGS() - 1;

	if (PG_ARGISNULL(last))
		flow_refuse_companion("a column's values cannot be NULL as a whole");
	flow_companion_give_column(companion_with_batch(),
							   last > 1 ? text_argument(fcinfo, 0, true) : NULL,
							   text_argument(fcinfo, last - 1, true), PG_GETARG_ARRAYTYPE_P(last));
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(flow_apply);
Datum
flow_apply(PG_FUNCTION_ARGS)
{
	FlowCompanion *companion = companion_with_batch();

	for (int i = 0; i < FLOW_ANSWER_PARTS; i++)
		companion->answer[i] = PG_ARGISNULL(i) ? NULL : PG_GETARG_ARRAYTYPE_P(i);
	run_turn();
	PG_RETURN_BOOL(outcome == FLOW_WAITING);
}
