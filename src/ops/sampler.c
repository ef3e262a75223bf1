/*
 * sampler.c
 *		Finding a partition's hot keys in a sample of its messages.
 *
 * Each bucket holds a majority vote among the hashes that fall into it, so a
 * count is a little low and never too high.  The gap between samples is random,
 * lest it keep step with a pattern in the keys, and grows until a round of them
 * takes about a second.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "base/catalog.h"
#include "common/pg_prng.h"
#include "data/render.h"
#include "funcapi.h"
#include "ops/stage.h"

#define ROUND_SAMPLES 1024
#define HOT_SAMPLES (ROUND_SAMPLES / 20)
#define BUCKETS 256
#define GAP_FACTOR 4
#define SHORT_ROUND USECS_PER_SEC
#define LONG_ROUND (10 * USECS_PER_SEC)

typedef struct Vote
{
	uint32 hash;
	int count;
	Jsonb *key; /* once it is hot */
} Vote;

struct FlowSampler
{
	Vote votes[BUCKETS];
	int nsamples;
	int64 mean_gap;
	TimestampTz paced_at; /* when the round began, or the gap last shrank */

	/* Of the last whole round, until they are stored. */
	bool has_result;
	List *hot;		  /* of Vote */
	bool none_stored; /* as far as it knows */
};

static void
forget_key(Vote *vote)
{
	if (vote->key != NULL)
		pfree(vote->key);
	vote->key = NULL;
}

static void
forget_result(FlowSampler *sampler)
{
	ListCell *cell;

	foreach(cell, sampler->hot)
		forget_key(lfirst(cell));
	list_free_deep(sampler->hot);
	sampler->hot = NIL;
	sampler->has_result = false;
}

static void
end_round(FlowStage *stage, FlowSampler *sampler)
{
	MemoryContext caller = MemoryContextSwitchTo(stage->context);
	TimestampTz now = GetCurrentTimestamp();

	forget_result(sampler);
	for (Vote *vote = sampler->votes; vote < sampler->votes + BUCKETS; vote++)
	{
		if (vote->count >= HOT_SAMPLES)
			sampler->hot = lappend(sampler->hot, memcpy(palloc(sizeof(Vote)), vote, sizeof(Vote)));
		else
			forget_key(vote);
		*vote = (Vote){0};
	}
	MemoryContextSwitchTo(caller);

	if (now - sampler->paced_at < SHORT_ROUND)
		sampler->mean_gap *= GAP_FACTOR;
	sampler->has_result = true;
	sampler->nsamples = 0;
	sampler->paced_at = now;
}

/* In the stage's context.  A key that has no jsonb must not fail its message. */
static Jsonb *
render_key(const FlowStage *stage, const FlowItem *item)
{
	TupleDesc desc = stage->key_type->desc;
	Datum values[FLOW_MAX_KEY_COLUMNS];
	bool nulls[FLOW_MAX_KEY_COLUMNS];
	Jsonb *key;

	flow_item_key(stage, item, values, nulls);
	key = flow_row_to_any_jsonb(HeapTupleGetDatum(heap_form_tuple(desc, values, nulls)), desc);
	return memcpy(MemoryContextAlloc(stage->context, VARSIZE(key)), key, VARSIZE(key));
}

/* The item is a message. */
void
flow_sampler_take(FlowStage *stage, const FlowItem *item)
{
	FlowSampler *sampler = stage->sampler;
	uint32 hash;
	Vote *vote;

	/* Then "until_sample" stays negative. */
	if (stage->is_fused || stage->key_type->ncolumns == 0)
		return;
	if (sampler == NULL)
	{
		sampler = stage->sampler = MemoryContextAllocZero(stage->context, sizeof(FlowSampler));
		sampler->mean_gap = 1;
		sampler->paced_at = GetCurrentTimestamp();
	}

	hash = DatumGetUInt32(flow_message_field(&item->message, FLOW_FIELD_HASH));
	vote = &sampler->votes[hash % BUCKETS];
	if (vote->count == 0)
	{
		forget_key(vote);
		vote->hash = hash;
	}
	vote->count += vote->hash == hash ? 1 : -1;
	if (vote->count == HOT_SAMPLES && vote->key == NULL)
		vote->key = render_key(stage, item);

	if (++sampler->nsamples == ROUND_SAMPLES)
		end_round(stage, sampler);
	stage->until_sample =
		(int64) pg_prng_uint64_range(&pg_global_prng_state, 0, 2 * (sampler->mean_gap - 1));
}

/* At the end of an epoch.  The job's lease covers the rows. */
void
flow_sampler_store(FlowStage *stage)
{
	FlowSampler *sampler = stage->sampler;
	ListCell *cell;

	if (sampler == NULL)
		return;
	if (sampler->mean_gap > 1 && GetCurrentTimestamp() - sampler->paced_at > LONG_ROUND)
	{
		sampler->mean_gap /= GAP_FACTOR;
		sampler->paced_at = GetCurrentTimestamp() - SHORT_ROUND;
		stage->until_sample = 0;
	}
	if (!sampler->has_result)
		return;

	if (!sampler->none_stored)
		flow_sql("DELETE FROM flow.hot_key WHERE part = $1 AND partition = $2",
				 flow_arg_int32(stage->part), flow_arg_int32(stage->job->partition));
	foreach(cell, sampler->hot)
	{
		const Vote *vote = lfirst(cell);

		flow_sql("INSERT INTO flow.hot_key VALUES ($1, $2, $3, $4, $5, clock_timestamp())",
				 flow_arg_int32(stage->part), flow_arg_int32(stage->job->partition),
				 flow_arg_int64(vote->hash), flow_arg(JSONBOID, JsonbPGetDatum(vote->key)),
				 flow_arg_float8((double) vote->count / ROUND_SAMPLES));
	}
	sampler->none_stored = sampler->hot == NIL;
	forget_result(sampler);
}
