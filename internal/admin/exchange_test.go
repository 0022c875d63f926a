package admin

import (
	"testing"

	"ringproxy/internal/admin/api"
)

func TestAQuestionIsAFailureOnlyAfterPartOfTheChangeWasMade(t *testing.T) {
	question := api.Change{}.VetRisks([]api.Risk{{Kind: api.Opens}})
	for want, err := range map[api.Ending]error{endedAsking: question, api.EndedFailed: partly(question, []string{"a server was emptied"})} {
		if got, _, _ := outcomeOf(nil, classify(err)); got != want {
			t.Errorf("%v: got %s, want %s", err, got, want)
		}
	}
}
