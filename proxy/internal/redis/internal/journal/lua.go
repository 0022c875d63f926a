package journal

import (
	"crypto/sha1"
	"encoding/hex"
	"strconv"

	"github.com/tidwall/redcon"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router"
)

// tripKey never exists for longer than a script runs. A change watches it, and writing it
// stops every change that has looked at the fence and has yet to run.
const tripKey = router.ReservedPrefix + "journal-trip"

// Each of these scripts has the journal and tripKey as its keys, and the fence as its first
// argument. A server that is full refuses a script's writes only until it has made one,
// and it takes a deletion. Hence the DEL with which each begins to write.
const (
	otherFence = `(redis.call('HGET',KEYS[1],'` + txn.FenceField + `') or '')~=ARGV[1]`
	trip       = ` redis.call('DEL',KEYS[2]) redis.call('SET',KEYS[2],'') redis.call('DEL',KEYS[2]) `
	lacksField = ` or ARGV[2]~='' and redis.call('HEXISTS',KEYS[1],ARGV[2])==0`

	// guardScript takes the field that is needed.
	guardScript = `if ` + otherFence + lacksField + ` then` + trip + `return 0 end return 1`

	// fenceScript takes the journal's database, for a link that has another.
	fenceScript = `redis.call('SELECT',ARGV[1]) return redis.call('HGET',KEYS[1],'` + txn.FenceField + `')`

	// editing takes the field that is needed, the number of fields to set and to delete,
	// and those. It leaves `at` on the argument after them.
	editing = `if ` + otherFence + lacksField + ` then return 0 end
redis.call('DEL',KEYS[2])
local at=5
for _=1,ARGV[3] do
 redis.call('HSET',KEYS[1],ARGV[at],ARGV[at+1])
 if ARGV[at]=='` + txn.FenceField + `' then` + trip + `end
 at=at+2
end
local after=at+ARGV[4]
for i=at,after-1,1000 do redis.call('HDEL',KEYS[1],unpack(ARGV,i,math.min(i+999,after-1))) end
at=after
`
	editScript = editing + `return 1`

	// stepScript goes on with the journal's database, the field for the replies or "", and
	// the version of RESP. Then each command has its database, its number of words, and
	// those. It returns the replies as one string of RESP.
	stepScript = editing + flushFunction + wordFunction + `
local home, keepIn, version = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
local out = {}
at = at + 3
while at <= #ARGV do
	local first, last = at + 2, at + 1 + ARGV[at + 1]
	local name, reply = string.upper(ARGV[first]), redis.pcall('SELECT', ARGV[at])
	if name == 'EVAL' then
		local args = first + 3 + ARGV[first + 2]
		reply = flush({unpack(ARGV, first + 3, args - 1)}, {unpack(ARGV, args, last)})
	elseif not reply.err then
		redis.setresp(version)
		reply = redis.pcall(unpack(ARGV, first, last))
		redis.setresp(2)
	end
	word(out, reply, version, name, first, last)
	at = last + 1
end
out = table.concat(out)
if keepIn ~= '' then
	redis.call('SELECT', home)
	redis.call('HSET', KEYS[1], keepIn, out)
end
return out`

	// wordFunction turns a reply back into RESP. For the reply to a whole command it has the
	// name, and makes up for what Lua has lost: the digits of a large counter, the kind of
	// null, and the nulls that end an array.
	wordFunction = `
local counters = {INCR = 'GET', DECR = 'GET', INCRBY = 'GET', DECRBY = 'GET', HINCRBY = 'HGET'}
local wordsBefore = {MGET = 1, HMGET = 2, ZMSCORE = 2, GEOPOS = 2, GEOHASH = 2}
local nullArrays = {LMPOP = 1, ZMPOP = 1, XREAD = 1, XREADGROUP = 1, LPOP = 3, RPOP = 3}
local function word(out, v, version, name, first, last)
	local function line(text) out[#out + 1] = text .. '\r\n' end
	local kind = type(v)
	if kind == 'string' then
		line('$' .. #v .. '\r\n' .. v)
	elseif kind == 'number' and counters[name] and math.abs(v) >= 2 ^ 53 then
		line(':' .. redis.call(counters[name], unpack(ARGV, first + 1, first + (name == 'HINCRBY' and 2 or 1))))
	elseif kind == 'number' then
		line(string.format(':%.0f', v))
	elseif kind ~= 'table' and version == 2 then
		line(nullArrays[name] and last - first + 1 >= nullArrays[name] and '*-1' or '$-1')
	elseif kind ~= 'table' then
		line(v == nil and '_' or v and '#t' or '#f')
	elseif v.ok or v.err then
		line((v.ok and '+' or '-') .. string.gsub(v.ok or v.err, '[\r\n]', ' '))
	elseif v.double then
		line(string.format(',%.17g', v.double))
	elseif v.big_number then
		line('(' .. v.big_number)
	elseif v.verbatim_string then
		local text = v.verbatim_string.format .. ':' .. v.verbatim_string.string
		line('=' .. #text .. '\r\n' .. text)
	elseif v.map or v.set then
		line('')
		local header, n = #out, 0
		for key, value in pairs(v.map or v.set) do
			n = n + 1
			word(out, key, version)
			if v.map then word(out, value, version) end
		end
		out[header] = (v.map and '%' or '~') .. n .. '\r\n'
	else
		local n = wordsBefore[name] and last - first + 1 - wordsBefore[name] or table.maxn(v)
		line('*' .. n)
		for i = 1, n do word(out, v[i], version) end
	end
end
`
)

// The two scripts that are sent by their SHA, unless a server lacks them. The guard never
// is, since its failure would not stop the change behind it.
var editSHA, stepSHA = shaOf(editScript), shaOf(stepScript)

func shaOf(script string) string {
	digest := sha1.Sum([]byte(script))
	return hex.EncodeToString(digest[:])
}

// mostWords is fewer than Lua can pass to a function.
const mostWords = 7900

// scriptable reports whether stepScript can run the commands.
func (s *Store) scriptable(commands []txn.Command) bool {
	for _, c := range commands {
		spec, args := s.specOf(c, nil)
		switch {
		case isFlush(args):
		case spec == nil, len(args) > mostWords, spec.Name == "fcall", spec.Name == "fcall_ro", spec.Learnt != nil && spec.Learnt.NoScript:
			return false
		case spec.Route != command.Keyed && spec.Route != command.Split && spec.Name != "xread" && spec.Name != "xreadgroup":
			return false
		}
	}
	return true
}

// appendEval appends the start of a request for one of the scripts, which has so many
// arguments after the fence.
func appendEval(dst []byte, script, fence string, more int) []byte {
	command := "EVAL"
	if script == editSHA || script == stepSHA {
		command = "EVALSHA"
	}
	dst = redcon.AppendArray(dst, 6+more)
	return appendStrings(dst, command, script, "2", router.JournalKey, tripKey, fence)
}

// appendEdit appends a request for editScript or stepScript, but for so many last arguments.
func appendEdit(dst []byte, script string, op *txn.Op, more int) []byte {
	dst = appendEval(dst, script, op.Fence, 3+2*len(op.Set)+len(op.Fields)+more)
	dst = appendStrings(dst, op.Needs, strconv.Itoa(len(op.Set)), strconv.Itoa(len(op.Fields)))
	return appendStrings(appendFields(dst, op.Set), op.Fields...)
}

func appendStep(dst []byte, script string, op *txn.Op, home int) []byte {
	more, commands := 3, make([][][]byte, len(op.Commands))
	for i, c := range op.Commands {
		commands[i] = resp.Arguments(nil, c.Frame)
		more += 2 + len(commands[i])
	}
	dst = appendEdit(dst, script, op, more)
	dst = appendStrings(dst, strconv.Itoa(home), op.KeepIn, strconv.Itoa(resp.Dialect(op.Commands[0].Dialect).Version()))
	for i, args := range commands {
		dst = appendStrings(dst, strconv.Itoa(op.Commands[i].Database), strconv.Itoa(len(args)))
		for _, arg := range args {
			dst = redcon.AppendBulk(dst, arg)
		}
	}
	return dst
}

func appendFields(dst []byte, fields []txn.Field) []byte {
	for _, f := range fields {
		dst = redcon.AppendBulk(redcon.AppendBulkString(dst, f.Name), f.Value)
	}
	return dst
}

func appendStrings(dst []byte, words ...string) []byte {
	for _, word := range words {
		dst = redcon.AppendBulkString(dst, word)
	}
	return dst
}
