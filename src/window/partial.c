/*
 * partial.c
 *		Aggregates that sum up any number of rows in one typed value.
 *
 * Their own transition, combine and final functions do the work, under the rules
 * of nodeAgg.c.  The sums that have a private state are done by plain addition.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "base/compat.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "miscadmin.h"
#include "parser/parse_agg.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/syscache.h"
#include "window/partial.h"

typedef struct Definition
{
	Oid type; /* of the partial */
	Oid transition;
	Oid combine;
	Oid final;
	bool final_takes_arguments;
	char *initial; /* or NULL */
} Definition;

typedef struct Aggregate
{
	FlowOperand *args;
	int nargs;
	bool has_filter;
	FlowOperand filter;
	bool sums_bigints;

	int16 typlen;
	bool byval;
	FlowPartial initial;
	FunctionCallInfo transition;
	FunctionCallInfo combine;
	FunctionCallInfo final; /* or NULL */
} Aggregate;

struct FlowAggregator
{
	const FlowInputRow *input;
	int count;
	Aggregate each[FLEXIBLE_ARRAY_MEMBER];
};

static Definition
read_definition(Aggref *aggref)
{
	Oid arg_types[FUNC_MAX_ARGS];
	int nargs = get_aggregate_argtypes(aggref, arg_types);
	Form_pg_aggregate form;
	Definition definition;
	HeapTuple tuple;
	Datum initial;
	bool isnull;

	if (aggref->aggfnoid == F_SUM_INT8 || aggref->aggfnoid == F_SUM_NUMERIC)
		return (Definition){NUMERICOID, F_NUMERIC_ADD, F_NUMERIC_ADD};
	if (aggref->aggfnoid == F_SUM_INTERVAL)
		return (Definition){INTERVALOID, F_INTERVAL_PL, F_INTERVAL_PL};

	tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggref->aggfnoid));
	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION), errmsg("an aggregate was dropped"),
				errhint("Create it again."));
	form = (Form_pg_aggregate) GETSTRUCT(tuple);
	initial = SysCacheGetAttr(AGGFNOID, tuple, Anum_pg_aggregate_agginitval, &isnull);
	definition = (Definition){
		resolve_aggregate_transtype(aggref->aggfnoid, form->aggtranstype, arg_types, nargs),
		form->aggtransfn,
		form->aggcombinefn,
		form->aggfinalfn,
		form->aggfinalextra,
		isnull ? NULL : TextDatumGetCString(initial),
	};
	ReleaseSysCache(tuple);
	return definition;
}

/* InvalidOid if the aggregate can have no partial. */
Oid
flow_partial_type(Aggref *aggref)
{
	Definition definition = read_definition(aggref);

	return OidIsValid(definition.combine) && get_typtype(definition.type) != TYPTYPE_PSEUDO
			   ? definition.type
			   : InvalidOid;
}

static void
check_may_execute(Oid function)
{
	if (pg_proc_aclcheck(function, GetUserId(), ACL_EXECUTE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_AGGREGATE, get_func_name(function));
	InvokeFunctionExecuteHook(function);
}

/* "expr" is the FuncExpr from which a polymorphic function learns its types. */
static FunctionCallInfo
prepare_call(Expr *expr, Node *context)
{
	const FuncExpr *function = castNode(FuncExpr, expr);
	int nargs = list_length(function->args);
	FunctionCallInfo fcinfo = palloc(SizeForFunctionCallInfo(nargs));
	FmgrInfo *flinfo = palloc(sizeof(FmgrInfo));

	InvokeFunctionExecuteHook(function->funcid);
	fmgr_info(function->funcid, flinfo);
	fmgr_info_set_expr((Node *) expr, flinfo);
	InitFunctionCallInfoData(*fcinfo, flinfo, (short) nargs, function->inputcollid, context, NULL);
	for (int i = 0; i < nargs; i++)
		fcinfo->args[i] = (NullableDatum){0, true};
	return fcinfo;
}

static void
prepare_functions(Aggregate *aggregate, Aggref *aggref, Definition *definition, Node *context)
{
	Oid arg_types[FUNC_MAX_ARGS];
	int nargs = get_aggregate_argtypes(aggref, arg_types);
	Expr *expr;

	build_aggregate_transfn_expr(arg_types, nargs, 0, aggref->aggvariadic, definition->type,
								 aggref->inputcollid, definition->transition, InvalidOid, &expr,
								 NULL);
	aggregate->transition = prepare_call(expr, context);
	build_aggregate_transfn_expr(&definition->type, 1, 0, false, definition->type,
								 aggref->inputcollid, definition->combine, InvalidOid, &expr, NULL);
	aggregate->combine = prepare_call(expr, context);
	if (!OidIsValid(definition->final))
		return;
	build_aggregate_finalfn_expr(arg_types, definition->final_takes_arguments ? nargs + 1 : 1,
								 definition->type, aggref->aggtype, aggref->inputcollid,
								 definition->final, &expr);
	aggregate->final = prepare_call(expr, context);
}

static void
prepare_aggregate(Aggregate *aggregate, Aggref *aggref, FlowInputRow *input, Node *context)
{
	Definition definition = read_definition(aggref);
	ListCell *cell;

	check_may_execute(aggref->aggfnoid);
	prepare_functions(aggregate, aggref, &definition, context);
	aggregate->sums_bigints = aggref->aggfnoid == F_SUM_INT8;
	get_typlenbyval(definition.type, &aggregate->typlen, &aggregate->byval);

	aggregate->initial.isnull = definition.initial == NULL;
	if (definition.initial != NULL)
	{
		Oid function;
		Oid parameter;

		getTypeInputInfo(definition.type, &function, &parameter);
		aggregate->initial.value =
			OidInputFunctionCall(function, definition.initial, parameter, -1);
	}

	aggregate->args = palloc(list_length(aggref->args) * sizeof(FlowOperand));
	foreach(cell, aggref->args)
		aggregate->args[aggregate->nargs++] =
			flow_operand_prepare(input, lfirst_node(TargetEntry, cell)->expr);
	aggregate->has_filter = aggref->aggfilter != NULL;
	if (aggregate->has_filter)
		aggregate->filter = flow_operand_prepare(input, aggref->aggfilter);
}

/* "scratch" is the context that the functions will be called in. */
FlowAggregator *
flow_aggregator_prepare(List *aggrefs, FlowInputRow *input, MemoryContext scratch)
{
	FlowAggregator *aggregator =
		palloc0(offsetof(FlowAggregator, each) + list_length(aggrefs) * sizeof(Aggregate));
	ListCell *cell;

	/* To AggCheckCallContext() this says that a function may change its state in place. */
	WindowAggState *context = makeNode(WindowAggState);

	context->curaggcontext = scratch;
	aggregator->input = input;
	foreach(cell, aggrefs)
		prepare_aggregate(&aggregator->each[aggregator->count++], lfirst(cell), input,
						  (Node *) context);
	return aggregator;
}

static pg_noinline void
replace_value(const Aggregate *aggregate, FlowPartial *partial, MemoryContext home, Datum value,
			  bool isnull)
{
	if (!isnull)
	{
		MemoryContext caller = MemoryContextSwitchTo(home);

		value = aggregate->typlen == -1 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(value))
										: datumCopy(value, false, aggregate->typlen);
		MemoryContextSwitchTo(caller);
	}
	if (!partial->isnull)
		pfree(DatumGetPointer(partial->value));
	partial->value = value;
}

static inline void
set_value(const Aggregate *aggregate, FlowPartial *partial, MemoryContext home, Datum value,
		  bool isnull)
{
	if (aggregate->byval)
		partial->value = value;
	else if (isnull != partial->isnull || value != partial->value)
		replace_value(aggregate, partial, home, value, isnull);
	partial->isnull = isnull;
}

static inline void
copy_partial(const Aggregate *aggregate, FlowPartial *partial, MemoryContext home,
			 const FlowPartial *from)
{
	*partial = (FlowPartial){0, from->carry, true};
	set_value(aggregate, partial, home, from->value, from->isnull);
}

/* Calls the transition or combine function, whose other arguments are set. */
static pg_attribute_always_inline void
step(const Aggregate *aggregate, FunctionCallInfo fcinfo, FlowPartial *partial, MemoryContext home,
	 bool has_null_argument)
{
	Datum result;

	if (fcinfo->flinfo->fn_strict && unlikely(has_null_argument || partial->isnull))
	{
		if (!has_null_argument && aggregate->initial.isnull)
			set_value(aggregate, partial, home, fcinfo->args[1].value, false);
		return;
	}
	fcinfo->args[0] = (NullableDatum){partial->value, partial->isnull};
	fcinfo->isnull = false;
	result = FunctionCallInvoke(fcinfo);
	set_value(aggregate, partial, home, result, fcinfo->isnull);
}

/* Adding to a numeric takes a hundred times as long, so it is put off until the carry is full. */
static inline void
add_bigint(const Aggregate *aggregate, FlowPartial *partial, MemoryContext home, int64 value)
{
	int64 sum;

	if (likely(!partial->isnull && !pg_add_s64_overflow(partial->carry, value, &sum)))
	{
		partial->carry = sum;
		return;
	}
	aggregate->combine->args[1] = (NullableDatum){NumericGetDatum(int64_to_numeric(value))};
	step(aggregate, aggregate->combine, partial, home, false);
}

/* Takes in the input's current row. */
void
flow_partials_advance(const FlowAggregator *aggregator, FlowPartial *partials, MemoryContext home)
{
	for (int i = 0; i < aggregator->count; i++)
	{
		const Aggregate *aggregate = &aggregator->each[i];
		NullableDatum *args = &aggregate->transition->args[1];
		bool has_null = false;

		if (unlikely(aggregate->has_filter) &&
			(!DatumGetBool(flow_operand_get(&aggregate->filter, aggregator->input, &has_null)) ||
			 has_null))
			continue;
		for (int arg = 0; arg < aggregate->nargs; arg++)
		{
			args[arg].value =
				flow_operand_get(&aggregate->args[arg], aggregator->input, &args[arg].isnull);
			has_null |= args[arg].isnull;
		}

		if (!aggregate->sums_bigints)
			step(aggregate, aggregate->transition, &partials[i], home, has_null);
		else if (!has_null)
			add_bigint(aggregate, &partials[i], home, DatumGetInt64(args->value));
	}
}

void
flow_partials_combine(const FlowAggregator *aggregator, FlowPartial *partials, MemoryContext home,
					  const FlowPartial *later)
{
	for (int i = 0; i < aggregator->count; i++)
	{
		const Aggregate *aggregate = &aggregator->each[i];

		aggregate->combine->args[1] = (NullableDatum){later[i].value, later[i].isnull};
		step(aggregate, aggregate->combine, &partials[i], home, later[i].isnull);
		if (later[i].carry != 0)
			add_bigint(aggregate, &partials[i], home, later[i].carry);
	}
}

/* These two set partials that have no values yet. */
void
flow_partials_init(const FlowAggregator *aggregator, FlowPartial *partials, MemoryContext home)
{
	for (int i = 0; i < aggregator->count; i++)
		copy_partial(&aggregator->each[i], &partials[i], home, &aggregator->each[i].initial);
}

void
flow_partials_copy(const FlowAggregator *aggregator, FlowPartial *partials, MemoryContext home,
				   const FlowPartial *from)
{
	for (int i = 0; i < aggregator->count; i++)
		copy_partial(&aggregator->each[i], &partials[i], home, &from[i]);
}

void
flow_partials_free(const FlowAggregator *aggregator, FlowPartial *partials)
{
	for (int i = 0; i < aggregator->count; i++)
		set_value(&aggregator->each[i], &partials[i], NULL, 0, true);
}

/* As they are stored. */
void
flow_partials_to_row(const FlowAggregator *aggregator, const FlowPartial *partials, Datum *values,
					 bool *nulls)
{
	for (int i = 0; i < aggregator->count; i++)
	{
		values[i] = partials[i].value;
		nulls[i] = partials[i].isnull;
		if (partials[i].carry != 0)
			values[i] = DirectFunctionCall2(numeric_add, values[i],
											NumericGetDatum(int64_to_numeric(partials[i].carry)));
	}
}

/* The aggregates' results.  A final function may spoil its partial, so pass a copy. */
void
flow_partials_finish(const FlowAggregator *aggregator, const FlowPartial *partials, Datum *values,
					 bool *nulls)
{
	flow_partials_to_row(aggregator, partials, values, nulls);
	for (int i = 0; i < aggregator->count; i++)
	{
		FunctionCallInfo final = aggregator->each[i].final;

		if (final == NULL)
			continue;
		final->args[0] = (NullableDatum){values[i], nulls[i]};
		final->isnull = final->flinfo->fn_strict && (nulls[i] || final->nargs > 1);
		if (!final->isnull)
			values[i] = FunctionCallInvoke(final);
		nulls[i] = final->isnull;
	}
}
