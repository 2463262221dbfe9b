package xdcr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/internal/refuse"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/text"
)

const (
	longestName    = 100
	longestWait    = 30 * time.Minute
	maxCollections = 8
	// A collection's id takes up to five of a key's bytes, and the default's one.
	longestKey = mcbp.MaxKeyBytes - 4
)

var (
	errNoReplication     = errors.New(`there is no replication yet; put a "replicate" step first`)
	errPaused            = errors.New("the replication is paused")
	errMobileUnversioned = errors.New(`mobile needs "buckets versioning=true" or "enable-versioning"`)
	errTwoWayMapping     = errors.New("a two-way replication keeps the implicit mapping and all its collections")
)

// vetter follows a scenario far enough to refuse steps that make no sense.
type vetter struct {
	begun, replicating, twoWay, paused, settled, failedOver bool

	buckets Buckets
	dropped []string
	held    []string
	locked  []Place
	load    load
}

func newVetter() func(conformance.Step) error {
	v := &vetter{}
	return func(step conformance.Step) error {
		load := v.load.after(step)
		if err := cmp.Or(load.check(), v.check(step)); err != nil {
			return err
		}
		v.load = load
		v.accept(step)
		return nil
	}
}

func (v *vetter) check(step conformance.Step) error {
	switch step := step.(type) {
	case Buckets:
		return v.checkBuckets(step)
	case EnableVersioning:
		return cmp.Or(refuse.Unless(!v.buckets.Versioning, "versioning is on already"), refuse.Unless(!v.replicating, `it must come before "replicate"`))
	case Replicate:
		return v.checkReplicate(step)
	case Change:
		return v.checkChange(step)
	case Pause, Settle, Checkpoint:
		return v.running()
	case Resume:
		return refuse.Unless(v.paused, "the replication is not paused")
	case Set:
		return cmp.Or(checkLabel(step.Value), checkSet(step), v.writable(step.Places()...))
	case Delete:
		return v.writable(At(step.On, step.In, step.Key))
	case Expire:
		return v.writable(At(step.On, step.In, step.Key))
	case Lock:
		return v.writable(At(Target, step.In, step.Key))
	case Unlock:
		return refuse.Unless(slices.Contains(v.locked, At(Target, step.In, step.Key)), "the document is not locked")
	case DropCollection:
		return v.checkDrop(step.Name)
	case CreateCollection:
		return refuse.Unless(slices.Contains(v.dropped, step.Name), "only a dropped collection can be created")
	case RenewCollection:
		return cmp.Or(v.started(), refuse.Unless(!v.twoWay, errTwoWayMapping.Error()),
			refuse.Unless(step.Name != DefaultCollection, "the default collection cannot come back, so it stays"), v.declared(step.Name))
	case Hold:
		return cmp.Or(checkKey(step.Key), refuse.Unless(!slices.Contains(v.held, step.Key), "the key is held already"))
	case Await:
		return cmp.Or(v.running(), refuse.Unless(slices.Contains(v.held, step.Key), `the key is not held; put a "hold" step first`))
	case Release:
		return refuse.Unless(len(v.held) > 0, "nothing is held")
	case Refuse:
		return cmp.Or(checkKey(step.Key), checkRefusal(step))
	case Purge:
		return v.checkRewind(step.Key, Source)
	case Promote:
		return v.checkRewind(step.Key, step.On)
	case Lose:
		return checkKey(step.Key)
	case Restart:
		return cmp.Or(checkKey(step.Owner), v.started())
	case Failover:
		return cmp.Or(checkKey(step.Owner), v.started(), refuse.Unless(v.buckets.Nodes > 1, `it needs "buckets nodes=2" or more`),
			refuse.Unless(!v.failedOver, "one replica allows one failover"))
	case Wait:
		return refuse.Unless(step.For > 0 && step.For <= longestWait, "a wait is longer than 0s and at most 30m")
	default:
		return v.checkExpectation(step)
	}
}

func (v *vetter) checkExpectation(step conformance.Step) error {
	if !v.settled {
		return errors.New(`it must follow a "settle" step`)
	}
	switch step := step.(type) {
	case Expect:
		return cmp.Or(checkKey(step.Key), v.declared(At(Source, step.In, step.Key).Collection),
			refuse.Unless(step.Value == "" || step.State == "" || step.State == stateLive, "only a live document has a value"))
	case ExpectStats:
		return cmp.Or(refuse.Unless(step.From == Source || v.twoWay, "nothing replicates from the target"),
			refuse.Unless(step != ExpectStats{From: step.From, Backfill: step.Backfill}, "it names no counter"))
	case ExpectConflict:
		return checkKey(step.Key)
	default:
		return fmt.Errorf("%T is not an XDCR step", step)
	}
}

func (v *vetter) accept(step conformance.Step) {
	v.begun = true
	wasSettled := v.settled
	v.settled = false
	switch step := step.(type) {
	case Expect, ExpectStats, ExpectConflict:
		v.settled = wasSettled
	case Buckets:
		v.buckets = step
	case EnableVersioning:
		v.buckets.Versioning = true
	case Replicate:
		v.replicating, v.twoWay = true, step.TwoWay
	case Pause:
		v.paused = true
	case Resume:
		v.paused = false
	case Lock:
		v.locked = append(v.locked, At(Target, step.In, step.Key))
	case Unlock:
		v.locked = without(v.locked, At(Target, step.In, step.Key))
	case DropCollection:
		v.dropped = append(v.dropped, step.Name)
	case CreateCollection:
		v.dropped = without(v.dropped, step.Name)
	case Hold:
		v.held = append(v.held, step.Key)
	case Release:
		v.held = nil
	case Failover:
		v.failedOver = true
	case Settle:
		v.held, v.locked, v.settled = nil, nil, true
	}
}

func (v *vetter) checkBuckets(step Buckets) error {
	if v.begun {
		return errors.New("it must be the first step")
	}
	if step.FirstID != 0 && len(step.Collections) == 0 {
		return errors.New("first-id needs collections")
	}
	if len(step.Collections) > maxCollections {
		return fmt.Errorf("more than %d collections", maxCollections)
	}
	for i, name := range step.Collections {
		if err := checkName("collection", name, "_-", longestName); err != nil {
			return err
		}
		if name[0] == '_' || slices.Contains(step.Collections[:i], name) {
			return fmt.Errorf("collection %q starts with _ or is named twice", name)
		}
	}
	return nil
}

func (v *vetter) checkReplicate(step Replicate) error {
	switch {
	case v.replicating:
		return errors.New(`a scenario has one replication; use "change"`)
	case step.Mobile && !v.buckets.Versioning:
		return errMobileUnversioned
	case step.AbsentKey != "" && !v.buckets.Versioning:
		return errors.New(`absent-key needs "buckets versioning=true"`)
	case step.TwoWay && (step.Map != nil || len(v.dropped) > 0):
		return errTwoWayMapping
	case step.KeyPrefix != "":
		return cmp.Or(checkKey(step.KeyPrefix), v.checkMap(step.Map))
	}
	return v.checkMap(step.Map)
}

func (v *vetter) checkChange(step Change) error {
	switch {
	case !v.replicating:
		return errNoReplication
	case conformance.FormatStep(step) == step.Verb():
		return errors.New("it names no setting")
	case step.Mobile != nil && !v.buckets.Versioning:
		return errMobileUnversioned
	case v.twoWay && step.Map != nil:
		return errTwoWayMapping
	case step.KeyPrefix != "" && step.KeyPrefix != AnyKey:
		return cmp.Or(checkKey(step.KeyPrefix), v.checkMap(step.Map))
	}
	return v.checkMap(step.Map)
}

func (v *vetter) checkMap(mappings []Mapping) error {
	if mappings != nil && len(mappings) == 0 {
		return errors.New("an explicit mapping has at least one pair")
	}
	whole := Mapping{WholeScope, WholeScope}
	for i, mapping := range mappings {
		var err error
		switch {
		case mapping == whole:
		case slices.Contains(mappings, whole) != (mapping.To == Nowhere):
			err = errors.New("NAME:! goes with *, which takes no other pair")
		case mapping.To == Nowhere:
			err = v.declared(mapping.From)
		default:
			err = cmp.Or(v.declared(mapping.From), v.declared(mapping.To))
		}
		if err != nil {
			return err
		}
		if slices.ContainsFunc(mappings[:i], func(m Mapping) bool { return m.From == mapping.From || m.To == mapping.To && m.To != Nowhere }) {
			return errors.New("a collection is mapped twice")
		}
	}
	return nil
}

func (v *vetter) checkDrop(name string) error {
	switch {
	case v.twoWay:
		return errTwoWayMapping
	case name == DefaultCollection:
		return errors.New("the default collection cannot come back, so it stays")
	case slices.Contains(v.dropped, name):
		return errors.New("it is dropped already")
	case slices.ContainsFunc(v.locked, func(p Place) bool { return p.Collection == name }):
		return errors.New("it holds a locked document")
	}
	return v.declared(name)
}

func checkSet(step Set) error {
	withMeta, fixed := len(step.Xattrs) > 0 || step.Rev != 0, step.Body == "empty" || step.Body == "number"
	return cmp.Or(
		refuse.Unless(len(slices.Compact(slices.Sorted(slices.Values(step.Xattrs)))) == len(step.Xattrs), "an xattr is named twice"),
		refuse.Unless(!slices.Contains(step.Xattrs, "vector") || !slices.Contains(step.Xattrs, "merged"), "vector and merged are the same xattr"),
		refuse.Unless(!step.Durable || !withMeta, "a write with xattrs or a revision cannot be durable"),
		refuse.Unless(!step.Expires || step.Expiry == 0, "give expires or expiry, not both"),
		refuse.Unless(!step.Large || step.Size == 0, "give large or size, not both"),
		refuse.Unless(!fixed || !step.Large && step.Size == 0 && !step.Binary && !step.Tagged, "an empty body or a number has no size, tag or binary form"),
	)
}

func checkRefusal(step Refuse) error {
	switch step.Status {
	case "exists", "not-found", "cas-invalid", "sync-write-pending", "guardrail":
		return refuse.Unless(step.Request == "", "only a write can be refused with that status")
	}
	return nil
}

func (v *vetter) checkRewind(key string, side Side) error {
	return cmp.Or(checkKey(key), v.started(), refuse.Unless(!v.twoWay, "it needs a one-way replication"),
		refuse.Unless(side == Source || len(v.locked) == 0, "the target has a locked document"))
}

func (v *vetter) writable(places ...Place) error {
	for _, place := range places {
		if len(place.Key) > longestKey && len(v.buckets.Collections) > 0 {
			return fmt.Errorf("where there are collections, a key has at most %d bytes", longestKey)
		}
		if err := cmp.Or(checkKey(place.Key), v.declared(place.Collection)); err != nil {
			return err
		}
		if place.Side == Target && slices.Contains(v.dropped, place.Collection) {
			return fmt.Errorf("the target's collection %s is dropped", place.Collection)
		}
		if slices.Contains(v.locked, place) {
			return fmt.Errorf("%s is locked", place.name())
		}
	}
	return nil
}

func (v *vetter) declared(collection string) error {
	if collection == DefaultCollection || slices.Contains(v.buckets.Collections, collection) {
		return nil
	}
	return text.Unknown("collection", collection, append([]string{DefaultCollection}, v.buckets.Collections...))
}

func (v *vetter) started() error {
	if !v.replicating {
		return errNoReplication
	}
	return nil
}

func (v *vetter) running() error {
	if v.paused {
		return errPaused
	}
	return v.started()
}

func checkKey(key string) error { return checkName("key", key, "_-:#", mcbp.MaxKeyBytes) }

func checkLabel(label string) error {
	if label == "" {
		return nil
	}
	return checkName("value", label, "_-", longestName)
}

// Names go into JSON and regular expressions as they are.
func checkName(kind, name, punctuation string, longest int) error {
	foreign := func(r rune) bool {
		if kind == "key" && unicode.IsLetter(r) {
			return false
		}
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(punctuation, r)
	}
	if name == "" || len(name) > longest || strings.ContainsFunc(name, foreign) {
		return fmt.Errorf("%s %q is not 1 to %d letters, digits or any of %s", kind, text.Clip(name, longestName), longest, punctuation)
	}
	return nil
}

func without[T comparable](all []T, one T) []T {
	return slices.DeleteFunc(all, func(each T) bool { return each == one })
}
