-- Pipeline "script" does what each row of "steps" says.  Its computation "interpret" is a companion's,
-- which must do just what the functions below do for pipeline "twin".

CREATE TABLE steps (id int PRIMARY KEY, key int, action text, at timestamptz, due timestamptz);
CREATE TABLE tallies (key int PRIMARY KEY, n int DEFAULT 0);
CREATE TABLE seen (id int, key int, n int, existed boolean, at timestamptz);
CREATE TABLE notes (id int NOT NULL);

CREATE TABLE twin_tallies (LIKE tallies INCLUDING ALL);
CREATE TABLE twin_seen (LIKE seen);
CREATE TABLE twin_notes (LIKE notes);

CREATE FUNCTION on_step(m steps, INOUT s twin_tallies) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 1;
    PERFORM flow.emit(ROW(m.id, m.key, s.n, flow.state_exists(), flow.event_time()));
    IF m.action IN ('note', 'raise', 'fail', 'bad_sql') THEN
        INSERT INTO twin_notes VALUES (m.id);
    END IF;
    IF m.action IN ('set_timer', 'raise', 'fail', 'bad_sql') THEN
        PERFORM flow.set_timer(m.due);
    END IF;
    CASE m.action
        WHEN 'add_timer' THEN PERFORM flow.add_timer(m.due);
        WHEN 'cancel_timers' THEN PERFORM flow.cancel_timers();
        WHEN 'clear' THEN s := NULL;
        WHEN 'raise' THEN RAISE 'step % raised', m.id;
        WHEN 'fail' THEN PERFORM flow.fail_message(format('step %s failed', m.id));
        WHEN 'bad_sql' THEN INSERT INTO twin_notes VALUES (NULL);
        ELSE NULL;
    END CASE;
END $$;

CREATE FUNCTION on_due(INOUT s twin_tallies) LANGUAGE plpgsql AS $$
BEGIN
    s.n := s.n + 100;
    PERFORM flow.emit(ROW(NULL::int, s.key, s.n, flow.state_exists(), flow.trigger_time()));
END $$;

SELECT flow.create_pipeline(p),
       flow.add_source(p, 'steps', from_table => 'steps', event_time => 'at', out_of_orderness => '1 s')
FROM unnest('{script, twin}'::text[]) p;

SELECT flow.add_computation('script', 'interpret', inputs => '{steps}', group_by => '{key}', in_order => true,
    state => 'tallies', companion => true, outputs => '{seen}', on_error => 'dead_letter');
SELECT flow.add_sink('script', 'seen', to_table => 'seen');

SELECT flow.add_computation('twin', 'interpret', inputs => '{steps}', group_by => '{key}', in_order => true,
    state => 'twin_tallies', on_message => 'on_step', on_timer => 'on_due', outputs => '{twin_seen}',
    on_error => 'dead_letter');
SELECT flow.add_sink('twin', 'twin_seen', to_table => 'twin_seen');
