UPDATE lines SET price = price + 1, amount = 1 + ($1 + id) % 20 WHERE id % 7 = $1 % 7
UPDATE lines SET arrived = sent + $1 % 16, carrier = ($1 + id) % 3 WHERE id % 11 = $1 % 11
INSERT INTO lines SELECT 1000 + $2, sale_id, $1 % 12, $1 % 8, amount, price, rebate, true, carrier, sent, due, arrived FROM lines WHERE id = $1 % 200
DELETE FROM lines WHERE id = $1 % 200
UPDATE sales SET buyer_id = $1 % 14, urgency = $1 % 3, note = 'odd request' WHERE id = $1 % 60
UPDATE buyers SET balance = $1, land_id = $1 % 4 WHERE id = 12 + $1 % 8 OR id = $1 % 12
UPDATE vendors SET balance = $1, land_id = $1 % 4, note = CASE WHEN $1 % 2 = 0 THEN 'many complaints' END WHERE id = $1 % 8
UPDATE goods SET size = $1 % 4, brand = $1 % 3 WHERE id = $1 % 12
UPDATE offers SET stock = $1 % 60, cost = $1 % 47 WHERE good_id = $1 % 12 AND vendor_id % 2 = $2 % 2
UPDATE lands SET name = 'land ' || $1 WHERE id = $1 % 4
UPDATE zones SET name = 'zone ' || $1 WHERE id = $1 % 2
