# TLS and SASL, through foreign servers and user mappings.

use strict;
use warnings FATAL => 'all';

use FlowKafka;
use FlowTest;
use PostgreSQL::Test::Utils;
use Test::More;

my $kafka = FlowKafka->new(tls => 1, mtls => 1, sasl => { alice => 's3cret' });
my $node = start_node('security');
my $wait = "CALL flow.wait('p')";
my $ca = "ca_file '" . $kafka->file('ca.crt') . "'";
my $topics = 0;

sql('CREATE ROLE alice LOGIN');

# Alice's pipeline sends a row to a topic, and reads it back.
sub define
{
	my ($address, $server, $mapping) = @_;

	$kafka->create_topic('topic' . ++$topics, 1);
	sql(<<~"SQL");
		CREATE EXTENSION flow_kafka;
		CREATE SCHEMA AUTHORIZATION alice;
		CREATE SERVER k FOREIGN DATA WRAPPER flow_kafka OPTIONS (brokers '$address', topic 'topic$topics', $server);
		CREATE USER MAPPING FOR alice SERVER k @{[ $mapping ? "OPTIONS ($mapping)" : '' ]};
		GRANT USAGE ON SCHEMA flow TO alice;
		GRANT USAGE ON FOREIGN SERVER k TO alice;
		SET SESSION AUTHORIZATION alice;
		CREATE TABLE sent AS SELECT 7 AS id;
		CREATE TABLE back (LIKE sent);
		SELECT flow.create_pipeline('p'), flow.add_source('p', 'sent', from_table => 'sent'),
			   flow.add_sink('p', 'sent', connector => 'kafka', options => '{"server": "k"}'),
			   flow.add_source('p', 'back', connector => 'kafka', options => '{"server": "k"}'),
			   flow.add_sink('p', 'back', 'back');
		SELECT flow.start_pipeline('p');
		SQL
	return;
}

sub comes_back
{
	my ($name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return eventually('TABLE alice.back', 7, $name);
}

scenario 'TLS' => sub {
	define($kafka->address('tls'), "ca_file '" . $kafka->file('other_ca.crt') . "'");
	like(error_of($wait), qr/certificate verify failed/, "the broker's certificate is verified");
	sql("ALTER SERVER k OPTIONS (SET $ca, SET brokers '@{[ $kafka->address('tls') =~ s/[\d.]+/localhost/r ]}')"
	);
	eventually("SELECT count(*) FROM flow.errors WHERE error ~ 'localhost'", 2, 'and its name');
	sql("ALTER SERVER k OPTIONS (SET brokers '@{[ $kafka->address('tls') ]}')");
	comes_back('a right one is taken');
};

scenario 'a client certificate' => sub {
	define($kafka->address('mtls'),
		"$ca, cert_file '@{[ $kafka->file('client.crt') ]}', key_file '@{[ $kafka->file('client.key') ]}'"
	);
	comes_back('is shown');
};

scenario 'SASL' => sub {
	my $log_start = -s $node->logfile;

	define($kafka->address('sasl'), $ca, "username 'alice', password 'wrong s3cret'");
	like(error_of($wait), qr/Authentication failed/, 'a wrong password is an error');
	unlike(
		sql("SELECT flow.get_spec('p'), flow.explain('p'); TABLE flow.errors; TABLE flow.part")
		  . slurp_file($node->logfile, $log_start),
		qr/s3cret/,
		'and is shown nowhere');
	sql("ALTER USER MAPPING FOR alice SERVER k OPTIONS (SET password 's3cret')");
	comes_back('a right one is taken');
};

done_testing();
