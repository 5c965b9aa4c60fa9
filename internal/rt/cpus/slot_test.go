package cpus

import (
	"fmt"
	"strings"
	"testing"
)

func TestSlotsOnTwoSocketsWithHardwareThreads(t *testing.T) {
	host := [][]core{{{0, 4}, {1, 5}}, {{2, 6}, {3, 7}}}
	for text, want := range map[string]string{
		"1":       "[1 5]",
		"1-2":     "[1 5 2 6]",
		"0,3":     "[0 4 3 7]",
		"1:0":     "[2 6]",
		"1:0,1":   "[2 6 3 7]",
		"0:*":     "[0 4 1 5]",
		"0:1;1:1": "[1 5 3 7]",
		"4":       "no core 4 on this host",
		"1:2":     "no core 2 on socket 1",
		"2:0":     "no socket 2",
	} {
		slot, err := ParseSlot(text)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(slot.resolve(host)); !strings.Contains(got, want) {
			t.Errorf("slot %s: got %s, want %s", text, got, want)
		}
	}
	for _, text := range []string{"", "a", "-1", "1-", "1,,2", ":1", "0:1:2", "99999999"} {
		if _, err := ParseSlot(text); err == nil {
			t.Errorf("slot %q was accepted", text)
		}
	}
}
