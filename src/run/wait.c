/*
 * wait.c
 *		flow.wait()
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/rows.h"
#include "base/settings.h"
#include "base/signal.h"
#include "base/time.h"
#include "core/epoch.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "pgstat.h"
#include "run/goal.h"
#include "run/wait.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

typedef struct Wait
{
	char *name;
	char *state; /* or NULL, to catch up */
	TimestampTz began;
	MemoryContext context;

	/* As of the pipeline's version. */
	int32 pipeline;
	int64 version;
	char *current_state;
	FlowListener progress;

	int64 installed; /* that "goal" is for */
	FlowGoal *goal;
} Wait;

/*
 * The user may have just mended what fails.  So have it tried again, and believe
 * only an attempt that began after this call.
 */
static void
raise_failure(Wait *wait)
{
	FlowRecord *failure = flow_sql_first(
		"SELECT at, sqlstate, error, coalesce(detail, '') AS detail, coalesce(hint, '') AS hint,"
		" context FROM flow.failure WHERE pipeline = $1 AND NOT transient ORDER BY at DESC",
		flow_arg_int32(wait->pipeline));
	char *sqlstate;
	char *detail;
	char *hint;

	if (failure == NULL)
		return;
	if (flow_record_time(failure, "at") < wait->began)
	{
		flow_signal(MyDatabaseId, FLOW_SIGNAL_RETRY, wait->pipeline);
		return;
	}

	sqlstate = flow_record_text(failure, "sqlstate");
	detail = flow_record_text(failure, "detail");
	hint = flow_record_text(failure, "hint");
	ereport(ERROR,
			errcode(MAKE_SQLSTATE(sqlstate[0], sqlstate[1], sqlstate[2], sqlstate[3], sqlstate[4])),
			errmsg_internal("%s", flow_record_text(failure, "error")),
			detail[0] ? errdetail_internal("%s", detail) : 0, hint[0] ? errhint("%s", hint) : 0,
			errcontext("%s", flow_record_text(failure, "context")));
}

static void
hurry_intake(const Wait *wait)
{
	if (wait->name != NULL)
		flow_signal(MyDatabaseId, FLOW_SIGNAL_HURRY, flow_name_id(wait->name));
}

static bool
has_caught_up(Wait *wait, int64 installed)
{
	if (wait->goal == NULL || wait->installed != installed)
	{
		MemoryContext caller = MemoryContextSwitchTo(wait->context);

		wait->goal = flow_goal_create(wait->pipeline, wait->version);
		wait->installed = installed;
		MemoryContextSwitchTo(caller);
	}
	return flow_goal_reached(wait->goal);
}

/*
 * The pipeline's row.  The first time, and after any change, this checks the caller's
 * rights and reads the state.  It listens before it reads, so no change is missed.
 */
static FlowRecord *
find_pipeline(Wait *wait)
{
	for (;;)
	{
		FlowRecord *row = wait->current_state ? flow_rows_first(NULL, "pipeline_pkey",
																FLOW_INDEX_KEY(wait->pipeline))
											  : NULL;

		if (row != NULL && flow_record_int64(row, "version") == wait->version)
			return row;

		CHECK_FOR_INTERRUPTS();
		row = flow_user_sql("SELECT * FROM flow.wait_status($1, $2, $3)", flow_arg_oid(GetUserId()),
							flow_arg_text(wait->name), flow_arg_text(wait->state));
		wait->pipeline = flow_record_int32(row, "id");
		wait->version = flow_record_int64(row, "version");
		wait->current_state = MemoryContextStrdup(wait->context, flow_record_text(row, "state"));
		wait->progress = flow_listen(FLOW_SIGNAL_PROGRESS, wait->pipeline);
	}
}

static bool
is_over(Wait *wait)
{
	int64 installed = flow_record_int64(find_pipeline(wait), "installed");
	const char *state = wait->current_state;
	bool running = strcmp(state, "working") == 0 || strcmp(state, "draining") == 0 ||
				   strcmp(state, "pausing") == 0;

	if (strcmp(state, wait->state ? wait->state : "completed") == 0)
		return true;

	/* One that has reached the end of its input is about to be completed. */
	if (wait->state == NULL && strcmp(state, "unknown") != 0 && has_caught_up(wait, installed))
		return !running || !flow_goal_is_end(wait->goal) ||
			   !flow_record_bool(flow_sql_first("SELECT flow.is_done($1) AS done",
												flow_arg_int32(wait->pipeline)),
								 "done");

	if (wait->state == NULL && !running)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("pipeline \"%s\" cannot catch up, as it is %s", wait->name,
					   strcmp(state, "unknown") == 0 ? "not started" : state),
				errhint("Call flow.start_pipeline() or flow.run_pipeline()."));
	if (running && !flow_enabled)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("no pipeline runs while flow.enabled is off"),
				errhint("Turn it on, or call flow.run_pipeline() on a stopped pipeline."));
	if (running && strcmp(state, "pausing") != 0 &&
		flow_rows(NULL, "failure_pkey", FLOW_INDEX_KEY(wait->pipeline)) != NIL)
		raise_failure(wait);
	return false;
}

static void
check_can_wait(bool atomic)
{
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()) || flow_epoch_is_running())
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("cannot wait in a transaction that has written"),
				errdetail("Workers cannot see its changes, and may be waiting for its locks."),
				errhint("Commit first, or use flow.run_pipeline()."));
	if (atomic && IsolationUsesXactSnapshot())
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("cannot wait in a transaction that keeps one snapshot"),
				errhint("Call flow.wait() outside the transaction, or use READ COMMITTED."));
}

/* A look reads in several steps, each of which must see all that the one before did. */
void
flow_begin_look(void)
{
	SPI_commit();
	if (IsolationUsesXactSnapshot())
		set_config_option("transaction_isolation", "read committed", PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_LOCAL, true, 0, false);
}

/* Is it unable to commit? */
bool
flow_call_is_atomic(FunctionCallInfo fcinfo)
{
	return fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
		   castNode(CallContext, fcinfo->context)->atomic || IsSubTransaction();
}

/* From an argument that is an interval, or NULL for none. */
TimestampTz
flow_deadline(FunctionCallInfo fcinfo, int timeout_place)
{
	if (PG_ARGISNULL(timeout_place))
		return FLOW_TIME_MAX;
	return DatumGetTimestampTz(DirectFunctionCall2(timestamptz_pl_interval,
												   TimestampTzGetDatum(GetCurrentTimestamp()),
												   PG_GETARG_DATUM(timeout_place)));
}

/* Returns false if the deadline comes before the signal. */
bool
flow_sleep_for(FlowListener *listener, TimestampTz deadline)
{
	bool is_heard;
	long timeout;

	while (!(is_heard = flow_listener_heard(listener)) && (timeout = flow_ms_until(deadline)) > 0)
		ConditionVariableTimedSleep(&listener->channel->sessions, timeout, PG_WAIT_EXTENSION);
	ConditionVariableCancelSleep();
	return is_heard;
}

/* Each look is a transaction of its own where it can be, so no snapshot is held asleep. */
PG_FUNCTION_INFO_V1(flow_wait);
Datum
flow_wait(PG_FUNCTION_ARGS)
{
	bool atomic = flow_call_is_atomic(fcinfo);
	Wait wait = {.began = GetCurrentTimestamp()};
	TimestampTz deadline = flow_deadline(fcinfo, 2);
	MemoryContext scratch;

	check_can_wait(atomic);
	SPI_connect_ext(atomic ? 0 : SPI_OPT_NONATOMIC);
	wait.context = CurrentMemoryContext;
	wait.name = PG_ARGISNULL(0) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(0));
	wait.state = PG_ARGISNULL(1) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(1));
	hurry_intake(&wait);
	if (IsolationUsesXactSnapshot())
		flow_begin_look();
	scratch = AllocSetContextCreate(wait.context, "flow wait", ALLOCSET_DEFAULT_SIZES);

	for (;;)
	{
		bool over;

		MemoryContextSwitchTo(scratch);
		PushActiveSnapshot(GetTransactionSnapshot());
		over = is_over(&wait);
		PopActiveSnapshot();
		MemoryContextSwitchTo(wait.context);
		MemoryContextReset(scratch);
		if (over)
			break;

		/* The intake that was hurried may have missed a commit that the goal saw. */
		if (wait.goal != NULL && !flow_goal_is_logged(wait.goal))
			hurry_intake(&wait);
		if (!atomic)
			flow_begin_look();
		if (!flow_sleep_for(&wait.progress, deadline))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("timeout while waiting for pipeline \"%s\"", wait.name),
					errhint("Ask flow.explain() what holds it up, or pass a longer timeout."));
	}

	/* What follows in a procedure gets the session's own isolation. */
	if (!atomic && XactIsoLevel != DefaultXactIsoLevel)
		SPI_commit();
	SPI_finish();
	PG_RETURN_VOID();
}
