package shard

import (
	"fmt"
	"testing"
)

func TestShardsCoverEachItemOnce(t *testing.T) {
	const count, items = 3, 10
	for first := range 2 {
		holders := make([]int, items)
		for index := first; index < first+count; index++ {
			var s Shard
			if err := s.Set(fmt.Sprintf("%d/%d", index, count)); err != nil {
				t.Fatal(err)
			}
			for i := range holders {
				if s.Holds(i) {
					holders[i]++
				}
			}
		}
		for i, n := range holders {
			if n != 1 {
				t.Errorf("counting from %d, item %d falls to %d shards", first, i, n)
			}
		}
	}
}

func TestSetRefusesNonsense(t *testing.T) {
	for _, value := range []string{"", "1", "4/3", "-1/3", "1/0", "a/b", "1/2/3", "1/10001"} {
		if err := new(Shard).Set(value); err == nil {
			t.Errorf("%q was accepted", value)
		}
	}
}
