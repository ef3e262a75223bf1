# The Python SDK: the scenarios that all SDKs share, and its own tests.

use strict;
use warnings FATAL => 'all';

use FlowCompanion;
use FlowTest;
use Test::More;

my $python = $ENV{FLOW_PYTHON};
my $node = start_companion_node('python');

check_word_count($python, 'examples/companions/python/word_count.py');
check_wait_click_join($python, 'examples/companions/python/wait_click_join.py');
check_url_downloader($python, 'examples/companions/python/url_downloader.py');
check_batch_compaction($python, 'examples/companions/python/batch_compaction.py');
check_sessions($python, 'test/sdk/python/sessions.py');
check_script($python, 'test/sdk/python/script.py');

done_testing();
