package main

import "testing"

func TestCheckedCommandIsSafeToPaste(t *testing.T) {
	got := checkedCommand([]string{"proxyctl", "apply", "--dry-run=true", "--", "it's $new.yaml"}, 12)
	if want := `proxyctl apply --if-version 12 -- 'it'\''s $new.yaml'`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
