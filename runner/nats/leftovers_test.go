package nats_test

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"

	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/runid"
	"github.com/conform/conform/runner/nats"
)

func addStream(t *testing.T, s *server.Server, config natsgo.StreamConfig) {
	t.Helper()
	nc := must.Get(natsgo.Connect(s.ClientURL()))
	defer nc.Close()
	must.Get(must.Get(nc.JetStream(natsgo.MaxWait(time.Minute))).AddStream(&config))
}

func streamsOn(s *server.Server) (names []string) {
	for _, account := range must.Get(s.Jsz(&server.JSzOptions{Accounts: true, Streams: true})).AccountDetails {
		for _, stream := range account.Streams {
			names = append(names, stream.Name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

func TestCleanRemovesOnlyWhatARunMade(t *testing.T) {
	t.Parallel()
	s := startServer(t, &server.Options{JetStream: true})
	for _, users := range []natsgo.StreamConfig{
		{Name: "conform_orders"},
		{Name: "conform_production_1_2"},
		{Name: "conform_production_1_3", Subjects: []string{"conform_production_1_3.>"}},
		{Name: "conform_production_1_4", Subjects: []string{"orders.>"}, Duplicates: time.Hour},
		{Name: "KV_conform_production_0_0", Subjects: []string{"$KV.conform_production_0_0.>"}, AllowRollup: true, AllowDirect: true},
	} {
		addStream(t, s, users)
	}
	before := streamsOn(s)
	for _, left := range []natsgo.StreamConfig{
		{Name: "conform_" + runid.Base32.New() + "_1_1"},
		// These are as the first release left them.
		{Name: "conform_q7hw2mzk4d_2_1", Subjects: []string{"conform_q7hw2mzk4d_2_1.>"}, Duplicates: time.Hour},
		{Name: "KV_conform_q7hw2mzk4d_2_2", Subjects: []string{"$KV.conform_q7hw2mzk4d_2_2.>"}, Duplicates: time.Hour},
		{Name: "OBJ_conform_q7hw2mzk4d_2_3", Subjects: []string{"$O.conform_q7hw2mzk4d_2_3.>"}, Duplicates: time.Hour},
		{Name: "conform_q7hw2mzk4d_0_0", Subjects: []string{"conform_q7hw2mzk4d_0_0.>"}, AllowRollup: true, AllowDirect: true},
	} {
		addStream(t, s, left)
	}
	on := must.Get(nats.Running(s.ClientURL(), nats.Access{}))
	for _, leftover := range must.Get(on.(target.Cleaner).Leftovers(t.Context())) {
		must.Do(leftover.Remove(t.Context()))
	}
	if after, spared := streamsOn(s), on.(target.Discerner).LookAlikes(); !slices.Equal(before, after) || len(spared) != len(before)-1 {
		t.Errorf("cleaning left %q, and named %q", after, spared)
	}
}
