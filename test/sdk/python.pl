# The Python SDK: the scenarios that all SDKs share, and its own tests.

use strict;
use warnings FATAL => 'all';

use FlowCompanion;
use FlowTest;
use IPC::Run;
use Test::More;

my $python = $ENV{FLOW_PYTHON};
my $node = start_companion_node('python');

check_word_count($python, 'examples/companions/python/word_count.py');
check_wait_click_join($python, 'examples/companions/python/wait_click_join.py');
check_url_downloader($python, 'examples/companions/python/url_downloader.py');
check_batch_compaction($python, 'examples/companions/python/batch_compaction.py');
check_sessions($python, 'test/sdk/python/sessions.py');
check_script($python, 'test/sdk/python/script.py');

{
	local @ENV{qw(PGHOST PGPORT)} = ($node->host, $node->port);
	my @pytest = ($python, qw(-m pytest --quiet --tb=short -p no:cacheprovider));

	for my $tests ('sdk/python/tests', 'test/sdk/python')
	{
		my $passed = IPC::Run::run([ @pytest, $tests ], '>&', \my $output);

		ok($passed, "pytest passes in $tests") or diag $output;
	}
}

done_testing();
