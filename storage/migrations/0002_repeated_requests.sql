-- What tells a request that is sent again, after its reply was lost, from a new one.

-- No index keeps it unique: two controls that race collide on their number first.
ALTER TABLE controls ADD COLUMN idempotency_key text;

-- The state that an operator gave the attempt. A late receipt may change `state` afterwards.
ALTER TABLE attempts ADD COLUMN ruling text;
