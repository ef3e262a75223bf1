# What the long runs in test/long share: a steady load, and a sample of it every minute.

package FlowSoak;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use FlowTest;
use List::Util qw(sum0);
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT = qw(start_load run_minute median);

my $burst = 200_000;

# The two pipelines of FlowTest, with some rows that fail.
sub start_load
{
	sql('CREATE EXTENSION flow');
	define_counts();
	define_sessions();
	return sql(<<~'SQL');
		ALTER TABLE copies ADD CHECK (id % 1000 <> 0);
		SELECT flow.configure('counts', '{"on_error": "dead_letter"}', 'count');
		SELECT flow.start_pipeline('counts'), flow.start_pipeline('sessions');
		SQL
}

sub _sum_over_workers
{
	my ($file, $pattern) = @_;
	my @pids = split /\n/,
	  sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'flow worker'");

	return sum0 map { slurp_file("/proc/$_/$file") =~ $pattern } @pids;
}

# Of the workers, so that other work on the machine does not count.
sub _cpu_seconds
{
	return _sum_over_workers('schedstat', qr/^(\d+)/) / 1e9;
}

# Writers for a minute, and then one large transaction, whose rate it measures.
sub run_minute
{
	my ($minute) = @_;
	my $wait = "CALL flow.wait('counts'); CALL flow.wait('sessions');";

	start_writers();
	sleep 55;
	stop_writers();
	sql($wait);

	my $began = _cpu_seconds();
	sql("INSERT INTO clicks (user_id, at) SELECT i % 10000, at FROM clock, generate_series(1, $burst) i; $wait"
	);
	my %sample = (rate => int($burst / (_cpu_seconds() - $began)));

	# The load's own tables must not grow.
	@sample{qw(disk epochs errors)} = split /\|/, sql(<<~'SQL');
		TRUNCATE clicks;
		CREATE TABLE new_clock AS TABLE clock;
		DROP TABLE clock;
		ALTER TABLE new_clock RENAME TO clock;
		TRUNCATE copies;
		TRUNCATE sessions;
		DELETE FROM flow.dead_letters;
		SELECT sum(pg_total_relation_size(oid))::bigint / 1024, (SELECT sum(epoch) FROM flow.job),
			(SELECT sum(dead_letters) FROM flow.computations)
		FROM pg_class WHERE relnamespace = 'flow'::regnamespace AND relkind = 'r'
		SQL
	$sample{memory} = _sum_over_workers('status', qr/^RssAnon:\s*(\d+)/m);
	diag "minute $minute: $sample{rate} rows per CPU second, $sample{memory} kB of memory, "
	  . "$sample{disk} kB of disk, $sample{epochs} epochs, $sample{errors} errors";
	return \%sample;
}

sub median
{
	my ($field, @samples) = @_;
	my @sorted = sort { $a <=> $b } map { $_->{$field} } @samples;

	return $sorted[ $#sorted / 2 ];
}

1;
