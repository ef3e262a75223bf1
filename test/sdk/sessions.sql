-- The README's example, with "sessionize" in a companion.  FlowTest's define_sessions has its handlers.

SELECT flow.add_computation('sessions', 'sessionize', inputs => '{clicks}', group_by => '{user_id}',
    in_order => true, state => 'open_sessions', companion => true, outputs => '{sessions}', partitions => 4);
