-- "act" adds each action to its state in place, and to "notes" by SQL, and then does what it says.

CREATE TABLE actions (id serial PRIMARY KEY, action text);
CREATE TABLE histories (one boolean PRIMARY KEY DEFAULT true, seen text[] DEFAULT '{}', n int CHECK (n > 0));
CREATE TABLE notes (note text NOT NULL);

SELECT flow.create_pipeline('errors'), flow.add_source('errors', 'actions', from_table => 'actions');
SELECT flow.add_computation('errors', 'act', inputs => '{actions}', state => 'histories', companion => true,
    on_error => 'dead_letter');
