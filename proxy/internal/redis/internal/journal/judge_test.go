package journal

import (
	"testing"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// A server that fills up between the queueing and EXEC words that as EXEC's own refusal.
func TestAServerThatIsFullAtEXECIsTakenAsFull(t *testing.T) {
	const full = "OOM command not allowed when used memory > 'maxmemory'"
	results := []wire.Result{{Reply: []byte("+OK\r\n:1\r\n+OK\r\n+QUEUED\r\n-EXECABORT Transaction discarded because of: " + full + ".\r\n")}}
	for _, committed := range []bool{false, true} {
		op := txn.Op{Kind: txn.Change, Committed: committed, Commands: []txn.Command{{Frame: resp.Request("INCR", "k")}}}
		e := &exchange{op: &op, outcome: new(txn.Outcome)}
		e.compose()
		again := e.judge(results)
		if committed && (!again || e.form != asScript) {
			t.Errorf("a committed step is not sent again as a script: %+v", e.outcome)
		} else if !committed && (e.outcome.Status != txn.Refused || e.outcome.Err.Error() != full+".") {
			t.Errorf("got %+v", e.outcome)
		}
	}
}
