package marker

import (
	"errors"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"

	"ringproxy/internal/secret"
	"ringproxy/router"
)

// redis swaps with WATCH and MULTI, which need no permission to run scripts.
type redis struct{ *session }

func command(args ...string) []byte {
	request := redcon.AppendArray(nil, len(args))
	for _, arg := range args {
		request = redcon.AppendBulkString(request, arg)
	}
	return request
}

// do runs a command whose reply must be want.
func (r redis) do(want string, args ...string) error {
	if _, err := r.conn.Write(command(args...)); err != nil {
		return err
	}
	return r.expect(want)
}

func (r redis) greet(settings *router.Settings) error {
	if err := r.authenticate(settings); err != nil || settings.Database == 0 {
		return err
	}
	return r.do("+OK", "SELECT", strconv.Itoa(settings.Database))
}

func (r redis) authenticate(settings *router.Settings) error {
	passwords, err := secret.Resolve(settings.BackendPassword)
	if err != nil || passwords == nil {
		return err
	}
	auth := []string{"AUTH"}
	if settings.BackendUser != "" {
		auth = append(auth, settings.BackendUser)
	}
	for _, password := range passwords {
		if reply, err := r.ask(command(append(auth, password)...)); err != nil || reply == "+OK" {
			return err
		}
	}
	return errors.New("the server refused the backend password")
}

func (r redis) read(key string) (reading, error) {
	header, err := r.ask(command("GET", key))
	switch {
	case err != nil || header == "$-1":
		return reading{}, err
	case !strings.HasPrefix(header, "$"):
		return reading{}, unexpected(header)
	}
	return r.value()
}

func (r redis) swap(key string, seen reading, epoch uint64) (bool, error) {
	if err := r.do("+OK", "WATCH", key); err != nil {
		return false, err
	}
	if now, err := r.read(key); err != nil {
		return false, err
	} else if now != seen {
		return false, r.do("+OK", "UNWATCH")
	}
	if err := r.do("+OK", "MULTI"); err != nil {
		return false, err
	}
	switch reply, err := r.ask(command("SET", key, Format(epoch))); {
	case err != nil:
		return false, err
	case strings.HasPrefix(reply, "-OOM"):
		return r.swapWhenFull(key, seen, epoch)
	case reply != "+QUEUED":
		return false, unexpected(reply)
	}
	header, err := r.ask(command("EXEC"))
	switch {
	case err != nil || header == "*-1":
		return false, err
	case header != "*1":
		return false, unexpected(header)
	}
	return true, r.expect("+OK")
}

// swapScript deletes first because Redis lets a script that has written go on
// writing past maxmemory.
const swapScript = `if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[2])
return 1`

// swapWhenFull finishes a swap whose SET a full server has refused.
func (r redis) swapWhenFull(key string, seen reading, epoch uint64) (bool, error) {
	if err := r.do("+OK", "DISCARD"); err != nil {
		return false, err
	}
	old := ""
	if seen.found {
		old = Format(seen.epoch)
	}
	reply, err := r.ask(command("EVAL", swapScript, "1", key, old, Format(epoch)))
	if err == nil && reply != ":0" && reply != ":1" {
		return false, unexpected(reply)
	}
	return reply == ":1", err
}
