# A table goes to Kafka and back into keyed state exactly once, while the broker and the server are killed.

use strict;
use warnings FATAL => 'all';

use FlowKafka;
use FlowTest;
use List::Util qw(shuffle);
use Test::More;

my $kafka = FlowKafka->new;
my $node = start_node('faults');
my $options = qq({"brokers": "@{[ $kafka->address ]}", "topic": "clicks"});

sub restart_writers
{
	stop_writers();
	return start_writers();
}

my %faults = (
	'killed broker' => sub { $kafka->kill9; await_writes(100); $kafka->start },
	'frozen broker' => sub { $kafka->signal('STOP'); await_writes(300); $kafka->signal('CONT') },
	crash => sub { crash(); restart_writers() },
	'terminated workers' => sub {
		sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'flow worker'"
		);
	},
	workers => sub {
		sql(qq{SELECT flow.configure('$_', '{"workers": @{[ random_between(1, 3) ]}}')})
		  for qw(out counts);
	});

scenario 'under load' => sub {
	$kafka->create_topic('clicks', 4);
	define_counts();
	sql(<<~"SQL");
		CREATE EXTENSION flow_kafka;
		SELECT flow.create_pipeline('out'), flow.add_source('out', 'clicks', from_table => 'clicks'),
			   flow.add_sink('out', 'clicks', connector => 'kafka', options => '$options'::jsonb || '{"key": "user_id"}'),
			   flow.add_source('counts', 'clicks', connector => 'kafka', options => '$options');
		SELECT flow.start_pipeline('out'), flow.start_pipeline('counts');
		SQL
	start_writers();
	seed();
	for my $name (map { shuffle 'crash', sort keys %faults } 1 .. $ENV{FLOW_ROUNDS} // 1)
	{
		await(  'SELECT sum(clicks) > '
			  . sql('SELECT coalesce(sum(clicks), 0) FROM counts')
			  . ' FROM counts');
		await_writes(random_between(5, 100));
		note "fault: $name";
		$faults{$name}->();
	}
	stop_writers();
	sql("CALL flow.wait('out', timeout => '3 min')");

	# Kafka shows a transaction a moment after its commit.
	await('SELECT sum(clicks) >= (SELECT count(*) FROM clicks) FROM counts');
	counts_are_right('after all faults');
};

scenario 'a broker that is down' => sub {
	define_counts();
	sql(<<~"SQL");
		CREATE EXTENSION flow_kafka;
		SELECT flow.create_pipeline('in'), flow.add_source('in', 'clicks', connector => 'kafka', options => '$options',
			event_time => 'at', out_of_orderness => '1 min', idle_timeout => '100 ms'),
			   flow.add_source('in', 'local', from_table => 'clicks'),
			   flow.add_sink('in', 'local', connector => 'kafka', options => '$options');
		SQL
	$kafka->kill9;
	sql("SELECT flow.start_pipeline('in'), flow.start_pipeline('counts')");
	add_clicks(100);
	counts_are_right('another pipeline');
	eventually("SELECT count(*) FROM flow.errors WHERE error ~ 'Connection refused'",
		2, 'the source and the sink say so');
	is(sql("SELECT messages FROM flow.sources WHERE source = 'local'"), 100, 'other sources go on');
	is(error_of("SELECT flow.pause_pipeline('in'); CALL flow.wait('in', 'paused')"),
		'', 'and it pauses');
};

done_testing();
