# examples/prometheus with the real exporter and Prometheus, and flow.metrics() with promtool.
use strict;
use warnings;

use FlowTest;
use HTTP::Tiny;
use IPC::Run;
use JSON::PP;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(usleep);

my $node = start_node('prometheus');
my ($exporter, $prometheus) =
  map { '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port() } 1 .. 2;
my $dir = PostgreSQL::Test::Utils::tempdir();
my $http = HTTP::Tiny->new(proxy => undef, http_proxy => undef);
my @daemons;

END { $_->kill_kill for @daemons; }

sub start_daemon
{
	my (@command) = @_;

	return push @daemons, IPC::Run::start(\@command, '<', \undef, '>&', "$dir/$command[0].log");
}

# Returns what $read makes of the page, once that is not empty.
sub await_page
{
	my ($url, $read) = @_;

	for (1 .. 10 * $PostgreSQL::Test::Utils::timeout_default)
	{
		my $response = $http->get($url);
		my $result = $response->{success} && $read->($response->{content});

		return $result if $result;
		usleep(100_000);
	}
	return '';
}

# Those that are firing, once they are $count.
sub alerts
{
	my ($count) = @_;

	return await_page(
		"http://$prometheus/api/v1/alerts",
		sub {
			my @firing = grep { $_->{state} eq 'firing' } @{ decode_json($_[0])->{data}{alerts} };
			@firing == $count && join ', ',
			  sort map { "$_->{labels}{alertname} $_->{labels}{pipeline}" } @firing;
		});
}

# Without their values, and without the label that the exporter adds.
sub series
{
	my ($text) = @_;
	my @lines = $text =~ /^(# (?:HELP|TYPE) flow_.*|flow_.*(?= (?!NaN)\S+$))/gm;

	for (@lines)
	{
		s/,?server="[^"]*"//;
		s/\{(.*)\}/'{' . join(',', sort split m{,}, $1) . '}'/e;
	}
	return [ sort @lines ];
}

sql('CREATE EXTENSION flow; CREATE ROLE exporter LOGIN IN ROLE pg_monitor');
define_counts();
end_handler_with("ASSERT c.id <> 5; PERFORM flow.fail_message('no') WHERE c.id = 1");
sql("SELECT flow.configure('counts', '{\"partitions\": 1}', 'count'), flow.start_pipeline('counts')"
);
add_clicks(4);
sql("CALL flow.wait('counts')");

my $metrics = sql('SELECT flow.metrics()');
my $complaints;
ok(IPC::Run::run([qw(promtool check metrics)], '<', \$metrics, '>&', \$complaints),
	'promtool takes flow.metrics()')
  or diag $complaints;
command_ok([qw(promtool check config examples/prometheus/prometheus.yaml)],
	'and the configuration');

{
	local $ENV{DATA_SOURCE_NAME} =
	  sprintf 'host=%s port=%s dbname=postgres user=exporter sslmode=disable', $node->host,
	  $node->port;
	start_daemon(
		'prometheus-postgres-exporter',
		"--web.listen-address=$exporter",
		'--extend.query-path=examples/prometheus/queries.yaml');
}
my $scraped = await_page("http://$exporter/metrics", sub { $_[0] });
is_deeply(series($scraped), series($metrics), 'the exporter has the same series');
like($scraped, qr/^flow_computation_messages_in_total\S* 4$/m, 'with their values');

# The same rules, in seconds.
append_to_file("$dir/alerts.yaml",
	slurp_file('examples/prometheus/alerts.yaml') =~ s/for: \w+/for: 1s/gr =~ s/> 300/> 3/r);
append_to_file("$dir/prometheus.yaml",
	"global: {evaluation_interval: 1s}\n" . slurp_file('examples/prometheus/prometheus.yaml') =~
	  s/localhost:9187/$exporter/r =~ s/15s/1s/r);
start_daemon(
	'prometheus', "--config.file=$dir/prometheus.yaml",
	"--storage.tsdb.path=$dir/data", "--web.listen-address=$prometheus");

is(alerts(1), 'FlowDeadLetters counts', 'a dead letter raises its alert');
add_clicks(4);
sql('DELETE FROM flow.dead_letters');
is(alerts(2), 'FlowFailing counts, FlowLagging counts', 'so do an error and the lag');
sql("SELECT flow.skip_message('counts', 'count'); CALL flow.wait('counts')");
is(alerts(1), 'FlowDeadLetters counts', 'which end with their cause');

done_testing();
