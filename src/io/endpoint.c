/*
 * endpoint.c
 *		What sources and sinks with a connector share.
 *
 * A link is flow's side of an endpoint.  Trouble with the outside is no error, as that
 * would close the connection, and stop a pipeline's other sources.  The link keeps it
 * in a row of flow.failure of its own.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/rows.h"
#include "base/signal.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "io/endpoint.h"
#include "io/options.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* The partition of that row.  A sender's own errors have -1. */
#define TROUBLE_PARTITION (-2)

#define FIRST_BACKOFF (USECS_PER_SEC / 10)
#define LONGEST_BACKOFF (30 * USECS_PER_SEC)

const char *
flow_option(const FlowEndpoint *endpoint, const char *name)
{
	ListCell *cell;

	foreach(cell, ((const FlowLink *) endpoint)->options)
	{
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return defGetString(lfirst(cell));
	}
	return NULL;
}

int
flow_option_int(const FlowEndpoint *endpoint, const char *name, int by_default, int least, int most)
{
	const char *text = flow_option(endpoint, name);
	int value = by_default;

	if (text != NULL && (!parse_int(text, &value, 0, NULL) || value < least || value > most))
		flow_refuse_option(name, psprintf("Give a number from %d to %d.", least, most));
	return value;
}

static void
close_link(void *arg)
{
	FlowLink *link = arg;

	link->connector->close(&link->endpoint);
}

static void
configure(FlowLink *link, const Jsonb *plan, bool is_source, Oid owner)
{
	link->connector = flow_find_connector(flow_plan_text(plan, "name"));
	if (is_source ? link->connector->read == NULL : link->connector->send == NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("connector \"%s\" has no %s", flow_plan_text(plan, "name"),
					   is_source ? "source" : "sink"),
				errhint("Use a table, or another connector."));
	link->options = flow_resolve_options(link->connector, plan, is_source, owner);
	link->endpoint.is_source = is_source;
	link->endpoint.context = CurrentMemoryContext;
	link->connector->configure(&link->endpoint);
}

static char *
fixed_options(const FlowLink *link)
{
	StringInfoData fixed;

	initStringInfo(&fixed);
	for (const FlowOption *option = link->connector->options; option->name != NULL; option++)
	{
		if ((option->flags & FLOW_IS_FIXED) && flow_option(&link->endpoint, option->name) != NULL)
			appendStringInfo(&fixed, " %s %s", option->name,
							 flow_option(&link->endpoint, option->name));
	}
	return fixed.data;
}

/* flow.check_connector(owner, plan, is_source): the options that a source cannot change */
PG_FUNCTION_INFO_V1(flow_check_connector);
Datum
flow_check_connector(PG_FUNCTION_ARGS)
{
	FlowLink link = {.endpoint = {.name = "", .identity = ""}};

	configure(&link, PG_GETARG_JSONB_P(1), PG_GETARG_BOOL(2), PG_GETARG_OID(0));
	PG_RETURN_TEXT_P(cstring_to_text(fixed_options(&link)));
}

/* ALTER SERVER does not go through the validator, and the offsets would be another topic's. */
static void
check_fixed_options(const FlowLink *link)
{
	const char *planned = flow_plan_text(link->part.plan, "fixed");

	if (strcmp(planned, fixed_options(link)) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("source \"%s\" reads%s, but its server now has%s", link->part.name, planned,
					   fixed_options(link)),
				errhint("Change the server back, or pause the pipeline and call "
						"flow.reset_pipeline()."));
}

static FlowRecord *
read_row(const FlowLink *link)
{
	return flow_rows_first(NULL, "endpoint_pkey",
						   FLOW_INDEX_KEY(link->pipeline->id, link->part.id));
}

/* The link is all zeroes.  It is closed when the current memory context goes. */
void
flow_link_open(FlowLink *link, const FlowPipeline *pipeline, FlowPart part, bool is_source)
{
	FlowRecord *row;
	bool has_no_skip;
	Datum skip;

	link->pipeline = pipeline;
	link->part = (FlowPart){part.id, part.name, flow_plan_object(part.plan, "connector")};
	link->sets_aside = flow_plan_bool(link->part.plan, "sets_aside");
	link->trouble_context =
		AllocSetContextCreate(CurrentMemoryContext, "flow trouble", ALLOCSET_SMALL_SIZES);
	link->may_have_trouble = true;

	row = read_row(link);
	skip = flow_record_get(row, "skip", &has_no_skip);
	link->skip = has_no_skip ? NULL : TextDatumGetCString(skip);
	link->epoch = flow_record_int64(row, "epoch");
	link->endpoint.identity = flow_record_text(row, "identity");
	link->endpoint.name =
		psprintf("%s.%s.%s", get_database_name(MyDatabaseId), pipeline->name, part.name);

	configure(link, link->part.plan, is_source, pipeline->owner);
	if (is_source)
		check_fixed_options(link);
	link->on_delete = (MemoryContextCallback){.func = close_link, .arg = link};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &link->on_delete);
}

/* Raises an error if the owner has lost the right to it. */
bool
flow_link_is_current(const FlowLink *link)
{
	flow_find_connector(flow_plan_text(link->part.plan, "name"));
	return flow_record_int64(read_row(link), "epoch") == link->epoch &&
		   equal(link->options,
				 flow_resolve_options(link->connector, link->part.plan, link->endpoint.is_source,
									  link->pipeline->owner));
}

bool
flow_link_has_news(FlowLink *link)
{
	return link->connector->has_news != NULL && link->connector->has_news(&link->endpoint);
}

/* Has flow.skip_message() named it?  That holds once. */
bool
flow_link_skips(FlowLink *link, const char *id)
{
	if (link->skip == NULL || strcmp(link->skip, id) != 0)
		return false;
	link->skip = NULL;
	return true;
}

/* Call in each epoch that stores anything of the part's. */
void
flow_link_store(FlowLink *link)
{
	flow_rows_update("endpoint_pkey", FLOW_INDEX_KEY(link->pipeline->id, link->part.id),
					 FLOW_CHANGES({"epoch", flow_arg_int64(++link->epoch)},
								  {"skip", flow_arg_text(link->skip)}));
}

static char *
keep_text(const FlowLink *link, const char *text)
{
	return text ? MemoryContextStrdup(link->trouble_context, text) : NULL;
}

void
flow_link_set_trouble(FlowLink *link, FlowTrouble trouble)
{
	if (link->trouble.message == NULL || link->trouble.sqlstate != trouble.sqlstate)
		ereport(LOG, errcode(trouble.sqlstate),
				errmsg("%s \"%s\" of pipeline \"%s\" has to wait: %s",
					   link->endpoint.is_source ? "source" : "sink", link->part.name,
					   link->pipeline->name, trouble.message));

	MemoryContextReset(link->trouble_context);
	trouble.message = keep_text(link, trouble.message);
	trouble.hint = keep_text(link, trouble.hint);
	trouble.culprit = keep_text(link, trouble.culprit);
	if (trouble.description != NULL)
		trouble.description =
			memcpy(MemoryContextAlloc(link->trouble_context, VARSIZE(trouble.description)),
				   trouble.description, VARSIZE(trouble.description));
	link->trouble = trouble;
	link->trouble_changed = link->may_have_trouble = true;
}

/* A library's words may be in any encoding. */
char *
flow_printable(const char *text)
{
	char *copy = pstrdup(text);

	for (char *next = copy; *next != '\0'; next++)
		*next = (char) (IS_HIGHBIT_SET(*next) ? '?' : Max(*next, ' '));
	return copy;
}

void
flow_report_trouble(FlowEndpoint *endpoint, const char *message, bool is_lasting)
{
	FlowLink *link = (FlowLink *) endpoint;

	/* A message that blocks is what the user has to act on. */
	if (link->trouble.culprit == NULL)
		flow_link_set_trouble(link,
							  (FlowTrouble){ERRCODE_CONNECTION_FAILURE, flow_printable(message),
											.is_lasting = is_lasting});
}

void
flow_link_clear_trouble(FlowLink *link)
{
	link->trouble = (FlowTrouble){0};
	link->trouble_changed = link->may_have_trouble;
}

/* Returns true if it wrote. */
bool
flow_link_store_trouble(FlowLink *link)
{
	const FlowTrouble *trouble = &link->trouble;

	if (!link->trouble_changed)
		return false;
	link->trouble_changed = false;
	link->may_have_trouble = trouble->message != NULL;
	if (trouble->message == NULL)
		return flow_sql("DELETE FROM flow.failure WHERE (pipeline, part, partition) = ($1, $2, $3)"
						" RETURNING part",
						flow_arg_int32(link->pipeline->id), flow_arg_int32(link->part.id),
						flow_arg_int32(TROUBLE_PARTITION)) != NIL;

	flow_sql("SELECT flow.record_failure($1, ($2, $3, $4, clock_timestamp(), $5, $6, NULL, $7, $8,"
			 " $9, $10, false, $11, 1)::flow.failure)",
			 flow_arg_int64(link->pipeline->version), flow_arg_int32(link->pipeline->id),
			 flow_arg_int32(link->part.id), flow_arg_int32(TROUBLE_PARTITION),
			 flow_arg_text(unpack_sql_state(trouble->sqlstate)), flow_arg_text(trouble->message),
			 flow_arg_text(trouble->hint),
			 flow_arg_text(psprintf("flow pipeline \"%s\", %s \"%s\"", link->pipeline->name,
									link->endpoint.is_source ? "source" : "sink", link->part.name)),
			 (FlowArg){JSONBOID, JsonbPGetDatum(trouble->description), !trouble->description},
			 flow_arg_text(trouble->culprit), flow_arg_bool(!trouble->is_lasting));
	return true;
}

int64
flow_backoff(int failures)
{
	return Min(FIRST_BACKOFF << Min(failures - 1, 16), LONGEST_BACKOFF);
}

/* SetLatch() is made for signal handlers: it takes no lock, and signals the whole process. */
void
flow_wake_worker(void)
{
	SetLatch(MyLatch);
}
