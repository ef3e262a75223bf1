/*
 * options.c
 *		A connector's options, from a part, its foreign server and its user mapping.
 *
 * The address is the server's, and USAGE on that is the right to use it.  Secrets are
 * only in the mapping, so they are in no spec or plan.  No error here shows a value.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "base/compat.h"
#include "base/plan.h"
#include "catalog/namespace.h"
#include "catalog/pg_foreign_server_d.h"
#include "catalog/pg_user_mapping_d.h"
#include "foreign/foreign.h"
#include "io/options.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

const FlowConnector *
flow_find_connector(const char *name)
{
	Oid function = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid,
								   CStringGetDatum(psprintf("%.48s_connector", name)),
								   PointerGetDatum(buildoidvector(&(Oid){INTERNALOID}, 1)),
								   ObjectIdGetDatum(get_namespace_oid("flow", false)));
	const FlowConnector *connector;

	if (!OidIsValid(function))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("connector \"%s\" is not installed", name),
				errhint("Run CREATE EXTENSION flow_kafka for 'kafka', or flow_http for 'http'."));
	connector = (const FlowConnector *) DatumGetPointer(OidFunctionCall1(function, 0));
	if (connector->api_version != FLOW_API_VERSION)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("connector \"%s\" was built for another version of flow", name),
				errhint("Build it again."));
	return connector;
}

static int
option_flags(const FlowConnector *connector, const char *name)
{
	for (const FlowOption *option = connector->options; option->name != NULL; option++)
	{
		if (strcmp(option->name, name) == 0)
			return option->flags;
	}
	return 0;
}

/* "places" are those that the list of DefElem stands for. */
static void
check_names(const FlowConnector *connector, List *options, int places, Oid role)
{
	ListCell *cell;

	foreach(cell, options)
	{
		const char *name = lfirst_node(DefElem, cell)->defname;
		int flags = option_flags(connector, name);
		StringInfoData known;

		if ((flags & places) && (flags & FLOW_IS_FILE) && !superuser_arg(role))
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("only a superuser may give option \"%s\"", name),
					errhint("It names a file of the server's. Have a superuser set it."));
		if (flags & places)
			continue;
		if (flags & FLOW_IN_MAPPING)
			ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
					errmsg("option \"%s\" is a secret", name),
					errhint("Put it in a user mapping for a foreign server."));
		if ((flags & FLOW_IN_SERVER) && places != FLOW_IN_MAPPING)
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("only a superuser's pipeline may have option \"%s\"", name),
					errhint("Name a foreign server that you may use in option \"server\"."));

		initStringInfo(&known);
		for (const FlowOption *option = connector->options; option->name != NULL; option++)
		{
			if (option->flags & places)
				appendStringInfo(&known, "%s%s", known.len > 0 ? ", " : "", option->name);
		}
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("there is no option \"%s\" here", name),
				errhint("The options are: %s.", known.len > 0 ? known.data : "(none)"));
	}
}

void
flow_validate_options(const FlowConnector *connector, Datum options, Oid catalog)
{
	check_names(connector, untransformRelOptions(options),
				catalog == ForeignServerRelationId ? FLOW_IN_SERVER
				: catalog == UserMappingRelationId ? FLOW_IN_MAPPING
												   : 0,
				GetUserId());
}

/* All but "server". */
static List *
options_of_part(const Jsonb *json)
{
	JsonbIterator *iterator = JsonbIteratorInit(unconstify(JsonbContainer *, &json->root));
	List *options = NIL;
	JsonbValue value;

	JsonbIteratorNext(&iterator, &value, true);
	while (JsonbIteratorNext(&iterator, &value, true) == WJB_KEY)
	{
		char *name = pnstrdup(value.val.string.val, value.val.string.len);
		char *text;

		JsonbIteratorNext(&iterator, &value, true);
		text = value.type == jbvString ? pnstrdup(value.val.string.val, value.val.string.len)
									   : JsonbToCString(NULL, &JsonbValueToJsonb(&value)->root, 0);
		if (value.type != jbvNull && strcmp(name, "server") != 0)
			options = lappend(options, makeDefElem(name, (Node *) makeString(text), -1));
	}
	return options;
}

static List *
options_of_server(const char *name, const char *connector, Oid owner)
{
	ForeignServer *server = GetForeignServerByName(name, false);
	char *wrapper = psprintf("flow_%s", connector);
	bool has_mapping = SearchSysCacheExists2(USERMAPPINGUSERSERVER, owner, server->serverid) ||
					   SearchSysCacheExists2(USERMAPPINGUSERSERVER, InvalidOid, server->serverid);

	if (strcmp(GetForeignDataWrapper(server->fdwid)->fdwname, wrapper) != 0)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("server \"%s\" is not one of connector \"%s\"", name, connector),
				errhint("Create one with FOREIGN DATA WRAPPER %s.", wrapper));
	if (pg_foreign_server_aclcheck(server->serverid, owner, ACL_USAGE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for foreign server %s", name),
				errhint("Grant USAGE on it to %s.", GetUserNameFromId(owner, false)));
	return list_concat(server->options,
					   has_mapping ? GetUserMapping(owner, server->serverid)->options : NIL);
}

/* Returns a list of DefElem.  "plan" has the connector's name and the part's options. */
List *
flow_resolve_options(const FlowConnector *connector, const Jsonb *plan, bool is_source, Oid owner)
{
	Jsonb *json = flow_plan_object(plan, "options");
	char *server = flow_plan_text(json, "server");
	List *own = options_of_part(json);
	List *granted = server ? options_of_server(server, flow_plan_text(plan, "name"), owner) : NIL;
	ListCell *mine;
	ListCell *theirs;

	check_names(connector, own,
				(is_source ? FLOW_IN_SOURCE : FLOW_IN_SINK) |
					(superuser_arg(owner) ? FLOW_IN_SERVER : 0),
				owner);
	foreach(mine, own)
	{
		const char *name = lfirst_node(DefElem, mine)->defname;

		foreach(theirs, granted)
		{
			if (strcmp(name, lfirst_node(DefElem, theirs)->defname) == 0)
				ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("server \"%s\" has fixed option \"%s\"", server, name),
						errhint("Leave it out."));
		}
	}
	return list_concat(own, granted);
}

void
flow_refuse_option(const char *name, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("option \"%s\" is missing or invalid", name), errhint("%s", hint));
}
