# examples/kafka_shuffle: two servers, each killed under load, count every page once between them.

use strict;
use warnings FATAL => 'all';

use FlowKafka;
use FlowServers;
use FlowTest;
use List::Util qw(sum0);
use Test::More;

my $kafka = FlowKafka->new;
my @servers = map { start_node("shuffle_$_") } 0, 1;

sub rows_of
{
	my ($query) = @_;

	return map { split /\n/, sql_on($_, $query) } @servers;
}

sub add_clicks_everywhere
{
	return rows_of(
		"INSERT INTO clicks SELECT i, 'page ' || i % 97 FROM generate_series(1, 20000) i");
}

$kafka->create_topic('clicks', 4);
run_example(
	$servers[$_], 'kafka_shuffle/server.sql',
	brokers => $kafka->address,
	topic => 'clicks',
	partitions => $_ == 0 ? '[0, 2]' : '[1, 3]') for keys @servers;

for my $server (@servers)
{
	add_clicks_everywhere();
	use_node($server);
	await('SELECT count(*) > 0 FROM page_counts');
	crash();
}
add_clicks_everywhere();

# Kafka shows a transaction a moment after its commit.
my $clicks = sum0 rows_of('SELECT count(*) FROM clicks');
my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

rows_of("CALL flow.wait('kafka_shuffle')")
  while sum0(rows_of('SELECT sum(clicks) FROM page_counts')) < $clicks && time < $deadline;

my %expected;

for (rows_of('SELECT page, count(*) FROM clicks GROUP BY 1'))
{
	my ($page, $count) = split /[|]/;

	$expected{$page} += $count;
}
is_deeply(
	[ sort(rows_of('TABLE page_counts')) ],
	[ sort map { "$_|$expected{$_}" } keys %expected ],
	'each page is on one server, with the clicks of both');

done_testing();
