# Rows that a subscription applies are captured, and its changes to a state table are not written over.

use strict;
use warnings FATAL => 'all';

use FlowTest;
use Test::More;

my $publisher = start_node('publisher', "wal_level = logical\nmax_wal_senders = 4");

sql('CREATE EXTENSION flow');
define_counts();
add_clicks(100);
sql('CREATE PUBLICATION own FOR TABLE clicks, counts');

my $subscriber = start_node('subscriber');

sql('CREATE EXTENSION flow');
define_counts();
sql("SELECT flow.start_pipeline('counts')");
sql("CREATE SUBSCRIPTION own CONNECTION '@{[ $publisher->connstr ]} dbname=postgres' PUBLICATION own"
);
$subscriber->wait_for_subscription_sync($publisher, 'own');

sub publish
{
	my ($statement) = @_;

	$publisher->safe_psql('postgres', $statement);
	return $publisher->wait_for_catchup('own');
}

publish('INSERT INTO clicks (user_id) SELECT i % 10 FROM generate_series(1, 20000) i');
counts_are_right('copied and applied');

# The workers have all the states in memory, and no statement trigger tells them of these.
publish('INSERT INTO counts VALUES (77, 1000, 0)');
publish('INSERT INTO clicks (user_id) VALUES (77)');
sql("CALL flow.wait('counts')");
publish('UPDATE counts SET clicks = 2000');
publish('INSERT INTO clicks (user_id) VALUES (77)');
is(sql("CALL flow.wait('counts'); SELECT clicks FROM counts WHERE user_id = 77"),
	2001, 'a state that is applied holds');

use_node($publisher);
sql("CREATE PUBLICATION everything FOR ALL TABLES; TRUNCATE counts; SELECT flow.start_pipeline('counts')"
);
counts_are_right('under a publication of all tables');
is( error_of(
		"SELECT flow.configure('counts', '{\"partitions\": 3}', 'count'); SELECT flow.drop_pipeline('counts')"
	),
	'',
	"flow's own tables can be deleted from");

done_testing();
