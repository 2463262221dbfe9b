package jetstream

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	js "github.com/conform/conform/conformance/jetstream"
)

// countHarm follows a fault, and tells the judge what the disks may have lost.
func (p *player) countHarm(step conformance.Step, f fault, nodes []int) error {
	damage, damages := step.(js.Damage)
	if _, syncs := step.(js.Sync); syncs {
		p.noteSynced()
	}
	if !damages && (!f.losesPower || p.servers.SyncAlways) {
		return nil
	}
	for _, node := range nodes {
		if !slices.Contains(p.harmed, nodeNames[node]) {
			p.harmed = append(p.harmed, nodeNames[node])
		}
	}
	if p.damaged = p.damaged || damages; damages {
		return p.proveDamage(damage)
	}
	return p.at(p.sites, p.excuseLoss)
}

func (p *player) noteSynced() {
	p.judge.Synced()
	for _, s := range p.sites {
		s.unsyncedSettings = false
	}
}

func (p *player) proveDamage(step js.Damage) error {
	isOurs := func(path string) bool {
		return slices.ContainsFunc(p.sites, func(s *site) bool { return strings.Contains(filepath.ToSlash(path), "/"+s.stream.name+"/") })
	}
	if cmp.Or(step.File, "block") == "block" && !slices.ContainsFunc(p.servers.damaged, isOurs) {
		p.history.Doubt("the stream has no block on the node that was to be damaged")
		return errOver
	}
	return nil
}

// excuseLoss lets a stream lose its tail if most of its replicas have lost power. Where
// settings, consumers or open requests may have been lost with it, no reading could be
// judged, and the stream is made anew.
func (p *player) excuseLoss() error {
	settings := p.stream.settings
	if 2*len(p.harmed) <= settings.Replicas {
		return nil
	}
	if p.busy = false; p.servers.Cluster.(PowerCutter).SyncsAlways() && !p.damaged {
		return nil
	}
	if p.unsyncedSettings || p.damaged || p.overlaps || len(p.consumers) > 0 || settings.HasWindows() || p.judge.AwaitsReading() {
		p.forgotten = true
	} else {
		p.judge.LostPower()
	}
	return nil
}

// writeBackSetUp has a scenario start with a stream that has long been on disk. A
// server that syncs every write must see to that itself.
func (p *player) writeBackSetUp() error {
	if !p.servers.Disks || p.servers.Cluster.(PowerCutter).SyncsAlways() {
		return nil
	}
	err := p.member.Meet(p.ctx, func() error { return writeBack(p.ctx, p.servers, nil) })
	p.noteSynced()
	return err
}
