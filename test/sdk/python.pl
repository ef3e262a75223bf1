# The Python SDK: the scenarios that all SDKs share, and its own tests.

use strict;
use warnings FATAL => 'all';

use FlowCompanion;
use FlowTest;
use IPC::Run;
use Test::More;

my $python = $ENV{FLOW_PYTHON};

# Meanwhile, on a server that the scenarios do not crash.
my $node = start_node('python_pytest');
my $pytest = IPC::Run::start(
	[
		'env',
		'PGHOST=' . $node->host,
		'PGPORT=' . $node->port,
		$python,
		qw(-m pytest --quiet --tb=short -p no:cacheprovider sdk/python/tests test/sdk/python)
	],
	'>&',
	\my $report);

start_companion_node('python');

check_word_count($python, 'examples/companions/python/word_count.py');
check_wait_click_join($python, 'examples/companions/python/wait_click_join.py');
check_url_downloader($python, 'examples/companions/python/url_downloader.py');
check_batch_compaction($python, 'examples/companions/python/batch_compaction.py');
check_sessions($python, 'test/sdk/python/sessions.py');
check_script($python, 'test/sdk/python/script.py');

ok($pytest->finish, 'pytest passes') or diag $report;

done_testing();
