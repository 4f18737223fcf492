-- Uses every permission that the other scripts need, so that a missing one is found before a script
-- can fail half-way. A replica fails it too.
--
-- KEYS: probe, then keys in other slots. The caller deletes those, to see that one server has them all
local probe = KEYS[1]
local channel = ARGV[1]

call('DEL', probe)
call('SET', probe, 1, 'PX', 1000)
call('GET', probe)
call('PEXPIRE', probe, 1000)
call('PTTL', probe)
call('TYPE', probe)
call('DEL', probe)
call('HGET', probe, 'f')
call('HMGET', probe, 'f')
call('HKEYS', probe)
call('HSTRLEN', probe, 'f')
call('HDEL', probe, 'f')
call('TIME')
publish(channel, '')
call('HSET', probe, 'f', 1)
call('DEL', probe)
for index = 2, #KEYS do call('SET', KEYS[index], 1, 'PX', 60000) end
