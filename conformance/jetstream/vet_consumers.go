package jetstream

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/internal/refuse"
)

func (v *vetter) onConsumer(name string, step conformance.Step) error {
	v.replied = true
	if slices.Contains(v.stream.placed, name) && v.outages.Any() {
		return errors.New("a consumer with replicas of its own may be on a stopped node; start that first")
	}
	switch step := step.(type) {
	case Consumer:
		return v.consumer(step)
	case Pull:
		v.replied = false
		return cmp.Or(refuse.If(step.NoWait && step.Expires != 0, "give no-wait or expires, not both"), v.wait(step.Expires))
	case Stepdown:
		return cmp.Or(refuse.If(slices.Contains(v.stream.placed, name), "this consumer has replicas of its own, and may have no follower"), v.canStepDown())
	}
	return nil
}

func (v *vetter) consumer(step Consumer) error {
	const longestList = 16
	switch {
	case len(v.directory.consumers) > maxConsumers:
		return fmt.Errorf("more consumers in one scenario than the limit of %d", maxConsumers)
	case len(step.Filter) > longestList || len(step.BackOff) > longestList:
		return fmt.Errorf("filter and backoff take up to %d items", longestList)
	case step.StartSeq != 0 && step.StartTime != nil, step.Deliver != "" && (step.StartSeq != 0 || step.StartTime != nil):
		return errors.New("give only one of deliver, start-seq and start-time")
	case step.Replicas != 0 && (step.Replicas%2 == 0 || v.outages.Any()):
		return errors.New("replicas must be 1, 3 or 5, and cannot be given while a node is out")
	case slices.Contains(step.BackOff, 0):
		return errors.New("backoff cannot hold 0s")
	}
	for _, filter := range step.Filter {
		if err := vetFilter("filter", filter); err != nil {
			return err
		}
	}
	if step.Push {
		v.stream.pushed = append(slices.Clip(v.stream.pushed), step.Name)
	}
	if step.Replicas != 0 {
		v.stream.placed = append(slices.Clip(v.stream.placed), step.Name)
	}
	return cmp.Or(vetName(step.Name), v.vetMixes())
}
