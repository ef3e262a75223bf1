/*
 * grid.c
 *		Where tumbling and hopping windows start and end.
 *
 * With a slide of whole days or months, windows start at local midnights, and end
 * at one if their size is such too.  Any other length is fixed, with days of 24 hours.
 */
#include "postgres.h"

#include "base/plan.h"
#include "utils/datetime.h"
#include "window/grid.h"

/* Of the Gregorian calendar. */
#define MEAN_MONTH INT64CONST(2629746000000)

/* 1970-01-01 was a Thursday. */
#define DAYS_AFTER_MONDAY 3

#define KNOWN_WINDOWS 256

typedef struct KnownWindow
{
	int64 number;
	FlowSpan span; /* all zero if unused */
} KnownWindow;

struct FlowGrid
{
	Interval size; /* months alone, or none */
	Interval slide;
	int64 mean_size;
	int64 mean_slide;
	pg_tz *zone;
	int first_day; /* of window 0, as a Julian day */
	TimestampTz origin;

	KnownWindow known[KNOWN_WINDOWS]; /* the calendar takes a microsecond */
};

static inline int64
floor_divide(int64 a, int64 b)
{
	return a / b - (a % b < 0);
}

static TimestampTz
local_midnight(const FlowGrid *grid, int day)
{
	struct pg_tm tm = {0};

	j2date(day, &tm.tm_year, &tm.tm_mon, &tm.tm_mday);
	return (day - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY +
		   DetermineTimeZoneOffset(&tm, grid->zone) * USECS_PER_SEC;
}

/* Where clocks go back across midnight, PostgreSQL takes the second, which is not the day's start. */
static TimestampTz
start_of_day(const FlowGrid *grid, int day)
{
	TimestampTz midnight = local_midnight(grid, day);
	TimestampTz unchanged = local_midnight(grid, day - 1) + USECS_PER_DAY;
	struct pg_tm tm;
	fsec_t fraction;
	int offset;

	if (unchanged < midnight &&
		timestamp2tm(unchanged, &offset, &tm, &fraction, NULL, grid->zone) == 0 &&
		date2j(tm.tm_year, tm.tm_mon, tm.tm_mday) == day)
		return unchanged;
	return midnight;
}

/* As date + interval, "times" over. */
static int
add_to_day(int day, const Interval *length, int64 times)
{
	int year;
	int month;
	int day_of_month;
	int64 months;

	if (length->month == 0)
		return (int) (day + length->day * times);

	j2date(day, &year, &month, &day_of_month);
	months = (int64) year * MONTHS_PER_YEAR + month - 1 + length->month * times;
	year = (int) floor_divide(months, MONTHS_PER_YEAR);
	month = (int) (months - (int64) year * MONTHS_PER_YEAR);
	return date2j(year, month + 1, Min(day_of_month, day_tab[isleap(year)][month]));
}

static Interval
read_length(const Jsonb *plan, int64 *mean)
{
	Interval length = {flow_plan_int(plan, "time"), (int32) flow_plan_int(plan, "days"),
					   (int32) flow_plan_int(plan, "months")};

	*mean = length.month * MEAN_MONTH + length.day * USECS_PER_DAY + length.time;
	return length;
}

/* From a window's plan. */
FlowGrid *
flow_grid_create(const Jsonb *plan)
{
	FlowGrid *grid = palloc0(sizeof(FlowGrid));
	const char *zone = flow_plan_text(plan, "time_zone");

	grid->size = read_length(flow_plan_object(plan, "size"), &grid->mean_size);
	grid->slide = read_length(flow_plan_object(plan, "slide"), &grid->mean_slide);
	grid->zone = pg_tzset(zone);
	if (grid->zone == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("time zone \"%s\" not recognized", zone));

	grid->first_day = UNIX_EPOCH_JDATE;
	if (grid->slide.month == 0 && grid->slide.time == 0 && grid->slide.day % 7 == 0)
		grid->first_day -= DAYS_AFTER_MONDAY;
	grid->origin = start_of_day(grid, grid->first_day);
	return grid;
}

static FlowSpan
calendar_window(FlowGrid *grid, int64 number)
{
	KnownWindow *known = &grid->known[(uint64) number % KNOWN_WINDOWS];
	int day;

	if (known->number == number && known->span.start != known->span.end)
		return known->span;

	day = add_to_day(grid->first_day, &grid->slide, number);
	known->number = number;
	known->span.start = start_of_day(grid, day);
	known->span.end = grid->size.time != 0 ? known->span.start + grid->mean_size
										   : start_of_day(grid, add_to_day(day, &grid->size, 1));
	return known->span;
}

/* It is empty if it is a day that the time zone skipped. */
FlowSpan
flow_grid_window(FlowGrid *grid, int64 number)
{
	TimestampTz start = grid->origin + number * grid->mean_slide;

	return grid->slide.time == 0 ? calendar_window(grid, number)
								 : (FlowSpan){start, start + grid->mean_size};
}

/* The first window that ends after the time. */
int64
flow_grid_first(FlowGrid *grid, TimestampTz time)
{
	int64 number = floor_divide(time - grid->origin - grid->mean_size, grid->mean_slide) + 1;

	while (flow_grid_window(grid, number - 1).end > time)
		number--;
	while (flow_grid_window(grid, number).end <= time)
		number++;
	return number;
}

/* The last window that starts at or before the time. */
int64
flow_grid_last(FlowGrid *grid, TimestampTz time)
{
	int64 number = floor_divide(time - grid->origin, grid->mean_slide);

	while (flow_grid_window(grid, number + 1).start <= time)
		number++;
	while (flow_grid_window(grid, number).start > time)
		number--;
	return number;
}

/* The times that are in just the windows from "first" to "last". */
FlowSpan
flow_grid_pane(FlowGrid *grid, int64 first, int64 last)
{
	TimestampTz started = flow_grid_window(grid, last).start;
	TimestampTz ended = flow_grid_window(grid, first - 1).end;
	TimestampTz starts = flow_grid_window(grid, last + 1).start;
	TimestampTz ends = flow_grid_window(grid, first).end;

	return (FlowSpan){Max(started, ended), Min(starts, ends)};
}
