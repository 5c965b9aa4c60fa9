package membership

import (
	"testing"
	"time"
)

func TestTheLivenessWindowDoesNotCatchUpWithAPause(t *testing.T) {
	const span = 140 * time.Second
	start := time.Unix(1e9, 0)
	v, woken := View[*contact]{window: newLivenessWindow(start)}, start.Add(24*time.Hour)
	var awake time.Duration
	for ; v.InTouchSince(nil).Before(woken); awake += time.Second {
		v.Tick(woken.Add(awake), span)
	}
	if awake < span || awake > 3*span {
		t.Errorf("a node is sure of itself %v after a pause, with a span of %v", awake, span)
	}
}
