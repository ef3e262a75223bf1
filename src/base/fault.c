/*
 * fault.c
 *		Whose fault an error is, and catching those of messages.
 */
#include "postgres.h"

#include "access/xact.h"
#include "base/fault.h"
#include "utils/resowner.h"

FlowFault
flow_fault_of(const ErrorData *error)
{
	switch (error->sqlerrcode)
	{
		case ERRCODE_LOCK_NOT_AVAILABLE:
		case ERRCODE_DISK_FULL:
			return FLOW_FAULT_PASSING;
		case ERRCODE_INSUFFICIENT_PRIVILEGE:
		case ERRCODE_DATA_CORRUPTED:
		case ERRCODE_INDEX_CORRUPTED:
			return FLOW_FAULT_SERVER;
		case ERRCODE_INTERNAL_ERROR:
			/* A full quota has no code of its own. */
			return error->saved_errno == EDQUOT || error->saved_errno == EFBIG ? FLOW_FAULT_SERVER
																			   : FLOW_FAULT_MESSAGE;
		default:
			break;
	}

	switch (ERRCODE_TO_CATEGORY(error->sqlerrcode))
	{
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_OPERATOR_INTERVENTION:
			return FLOW_FAULT_PASSING;
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_SYSTEM_ERROR:
			return FLOW_FAULT_SERVER;
		default:
			return FLOW_FAULT_MESSAGE;
	}
}

/* Another server can refuse a row for more reasons than this one, such as being a standby. */
bool
flow_is_about_values(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return category == ERRCODE_DATA_EXCEPTION ||
		   category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
		   category == ERRCODE_WITH_CHECK_OPTION_VIOLATION || category == ERRCODE_PLPGSQL_ERROR;
}

static ErrorData *
in_subtransaction(void (*function)(void *arg), void *arg, bool commits)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		function(arg);
		if (commits)
			ReleaseCurrentSubTransaction();
		else
			RollbackAndReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;

	if (error != NULL && flow_fault_of(error) != FLOW_FAULT_MESSAGE)
		ReThrowError(error);
	return error;
}

/*
 * Calls a function in a subtransaction, and in the current memory context.  Returns
 * its error if that can be a message's fault, raises any other, and else returns NULL.
 */
ErrorData *
flow_try(void (*function)(void *arg), void *arg)
{
	return in_subtransaction(function, arg, true);
}

/* The same, but the subtransaction is rolled back even if the function succeeds. */
ErrorData *
flow_dry_run(void (*function)(void *arg), void *arg)
{
	return in_subtransaction(function, arg, false);
}
