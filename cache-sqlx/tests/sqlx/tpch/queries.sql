-- 1: many aggregates over one table
SELECT is_returned, carrier, sum(amount), sum(price * (1 - rebate)), avg(price), count(*) FROM lines
WHERE sent <= DATE '2021-06-01' - $1 * interval '1 day' GROUP BY 1, 2 ORDER BY 1, 2;

-- 2: a correlated minimum over a chain of joins
SELECT v.balance, v.name, l.name, g.id FROM goods g, vendors v, offers o, lands l, zones z
WHERE g.id = o.good_id AND v.id = o.vendor_id AND g.size = $1 AND g.kind LIKE '%tin' AND v.land_id = l.id AND l.zone_id = z.id AND z.id = $1
    AND o.cost = (
        SELECT min(cost) FROM offers, vendors, lands WHERE good_id = g.id AND vendors.id = vendor_id AND land_id = lands.id AND zone_id = $1
    )
ORDER BY 1 DESC, 2, 3, 4 LIMIT 100;

-- 3: the top ten of a grouped join
SELECT s.id, sum(price * (1 - rebate)), placed FROM buyers b, sales s, lines
WHERE segment = $1 AND b.id = buyer_id AND sale_id = s.id AND placed < DATE '2020-12-01' AND sent > DATE '2020-03-01'
GROUP BY s.id ORDER BY 2 DESC, 1 LIMIT 10;

-- 4: a semi-join
SELECT urgency, count(*) FROM sales s
WHERE placed >= DATE '2020-01-01' AND placed < DATE '2020-01-01' + interval '15 months' AND EXISTS (SELECT * FROM lines WHERE sale_id = s.id AND due < arrived)
GROUP BY 1 ORDER BY 1;

-- 5: six tables, joined in a circle
SELECT l.name, sum(price * (1 - rebate)) FROM buyers b, sales s, lines, vendors v, lands l, zones z
WHERE b.id = buyer_id AND sale_id = s.id AND vendor_id = v.id AND b.land_id = v.land_id AND v.land_id = l.id AND zone_id = z.id AND z.id = $1
GROUP BY 1 ORDER BY 2 DESC;

-- 6: ranges alone
SELECT sum(price * rebate) FROM lines WHERE sent >= DATE '2020-02-01' AND rebate BETWEEN 0.04 - 0.02 AND 0.04 + 0.02 AND amount < 12 * $1;

-- 7: one table twice, and a pair of keys in either order
SELECT source, target, year, sum(volume) FROM (
    SELECT l1.name AS source, l2.name AS target, extract(year FROM sent) AS year, price * (1 - rebate) AS volume
    FROM vendors v, lines, sales s, buyers b, lands l1, lands l2
    WHERE v.id = vendor_id AND s.id = sale_id AND b.id = buyer_id AND v.land_id = l1.id AND b.land_id = l2.id
        AND (l1.id = $1 AND l2.id = $2 OR l1.id = $2 AND l2.id = $1)
) AS trade GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;

-- 8: a share, by CASE, over eight tables
SELECT year, sum(CASE WHEN land = $2 THEN volume ELSE 0 END) / sum(volume) FROM (
    SELECT extract(year FROM placed) AS year, price * (1 - rebate) AS volume, l2.id AS land
    FROM goods g, vendors v, lines, sales s, buyers b, lands l1, lands l2, zones z
    WHERE g.id = good_id AND v.id = vendor_id AND sale_id = s.id AND buyer_id = b.id AND b.land_id = l1.id AND l1.zone_id = z.id
        AND z.id = $1 AND v.land_id = l2.id AND g.kind = 'promo tin'
) AS market GROUP BY 1 ORDER BY 1;

-- 9: a join on two columns, and a pattern
SELECT land, year, sum(profit) FROM (
    SELECT l.name AS land, extract(year FROM placed) AS year, price * (1 - rebate) - cost * amount AS profit
    FROM goods g, vendors v, lines x, offers o, sales s, lands l
    WHERE v.id = x.vendor_id AND o.vendor_id = x.vendor_id AND o.good_id = x.good_id AND g.id = x.good_id AND s.id = sale_id
        AND land_id = l.id AND g.name LIKE '%green%'
) AS profits GROUP BY 1, 2 ORDER BY 1, 2 DESC;

-- 10: a wide grouping
SELECT b.id, b.name, sum(price * (1 - rebate)), balance, l.name, phone FROM buyers b, sales s, lines, lands l
WHERE b.id = buyer_id AND sale_id = s.id AND is_returned AND land_id = l.id
GROUP BY b.id, b.name, balance, phone, l.name ORDER BY 3 DESC, 1 LIMIT 20;

-- 11: a subquery in HAVING
SELECT good_id, sum(cost * stock) FROM offers, vendors v, lands l WHERE vendor_id = v.id AND land_id = l.id AND l.id = $1
GROUP BY 1 HAVING sum(cost * stock) > (
    SELECT sum(cost * stock) * 0.02 FROM offers, vendors v, lands l WHERE vendor_id = v.id AND land_id = l.id AND l.id = $1
) ORDER BY 2 DESC;

-- 12: counts by CASE, and a list
SELECT carrier, sum(CASE WHEN urgency = 0 OR urgency = 1 THEN 1 ELSE 0 END), sum(CASE WHEN urgency > 1 THEN 1 ELSE 0 END)
FROM sales s, lines WHERE s.id = sale_id AND carrier IN ($1, $2) AND due < arrived AND sent < due GROUP BY 1 ORDER BY 1;

-- 13: a count of counts over an outer join
SELECT bought, count(*) FROM (
    SELECT b.id, count(s.id) FROM buyers b LEFT OUTER JOIN sales s ON b.id = buyer_id AND note NOT LIKE '%odd%request%' GROUP BY 1
) AS per_buyer (id, bought) GROUP BY 1 ORDER BY 2 DESC, 1 DESC;

-- 14: a percentage
SELECT 100.0 * sum(CASE WHEN kind LIKE 'promo%' THEN price * (1 - rebate) ELSE 0 END) / sum(price * (1 - rebate))
FROM lines, goods g WHERE good_id = g.id AND sent >= DATE '2020-03-01' AND sent < DATE '2020-03-01' + interval '6 months';

-- 15: a view, twice
SELECT id, name, total FROM vendors, takings WHERE id = vendor_id AND total = (SELECT max(total) FROM takings) ORDER BY 1;

-- 16: NOT IN, and a distinct count
SELECT brand, kind, size, count(DISTINCT vendor_id) FROM offers, goods g
WHERE g.id = good_id AND brand <> $1 AND kind NOT LIKE '%oak' AND size IN (0, 1, 3)
    AND vendor_id NOT IN (SELECT id FROM vendors WHERE note LIKE '%complaints%')
GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3;

-- 17: a correlated average
SELECT sum(price) / 7.0 FROM lines, goods g
WHERE g.id = good_id AND brand = $1 AND amount < (SELECT 0.8 * avg(amount) FROM lines WHERE good_id = g.id);

-- 18: IN over a grouping
SELECT b.name, s.id, placed, sum(amount) FROM buyers b, sales s, lines
WHERE s.id IN (SELECT sale_id FROM lines GROUP BY 1 HAVING sum(amount) > 40) AND b.id = buyer_id AND s.id = sale_id
GROUP BY 1, 2, 3 ORDER BY 4 DESC, 2 LIMIT 100;

-- 19: the join inside each branch of an OR
SELECT sum(price * (1 - rebate)) FROM lines, goods g
WHERE g.id = good_id AND brand = $1 AND amount BETWEEN 1 AND 11 AND size BETWEEN 0 AND 2 AND carrier IN (0, 1)
    OR g.id = good_id AND brand = $2 AND amount BETWEEN 10 AND 20 AND size BETWEEN 1 AND 3 AND carrier IN (0, 1);

-- 20: IN inside IN, with a correlated sum
SELECT v.name, balance FROM vendors v, lands l WHERE land_id = l.id AND l.id = $1 AND v.id IN (
    SELECT vendor_id FROM offers o WHERE good_id IN (SELECT id FROM goods WHERE name LIKE 'red%')
        AND stock > (SELECT 0.5 * sum(amount) FROM lines WHERE good_id = o.good_id AND vendor_id = o.vendor_id)
) ORDER BY 1;

-- 21: EXISTS and NOT EXISTS on the same table
SELECT v.name, count(*) FROM vendors v, lines x1, sales s, lands l
WHERE v.id = x1.vendor_id AND s.id = x1.sale_id AND is_done AND x1.arrived > x1.due AND land_id = l.id AND l.id = $2
    AND EXISTS (SELECT * FROM lines x2 WHERE x2.sale_id = x1.sale_id AND x2.vendor_id <> x1.vendor_id)
    AND NOT EXISTS (SELECT * FROM lines x3 WHERE x3.sale_id = x1.sale_id AND x3.vendor_id <> x1.vendor_id AND x3.arrived > x3.due)
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 100;

-- 22: an anti-join, a substring and an average
SELECT code, count(*), sum(balance) FROM (
    SELECT substring(phone FROM 1 FOR 1) AS code, balance FROM buyers b
    WHERE substring(phone FROM 1 FOR 1) IN ('0', '1') AND balance > (SELECT avg(balance) / 2 FROM buyers WHERE balance > 0)
        AND NOT EXISTS (SELECT * FROM sales WHERE buyer_id = b.id)
) AS idle GROUP BY 1 ORDER BY 1;
