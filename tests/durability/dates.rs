//! The date on which a message was retained.

use culex::store::Snapshot;

use crate::support::*;
use crate::*;

#[test]
fn a_date_outlasts_a_power_cut_a_compaction_a_backup_and_a_change_of_the_clock() {
    let (disk, net) = fresh();
    net.operate(|broker| broker.set_date(FIRST_MILLIS));
    let writer = net.connect("writer");
    writer.publish(msg("at once", "x").qos(1).retained());
    net.wait_ms(123);
    writer.publish(msg("written later", "y").retained());
    net.wait(5);
    let dates = |net: &Net| ["at once", "written later"].map(|topic| net.retained_at(topic));
    let expected = [Some(FIRST_MILLIS), Some(FIRST_MILLIS + 123)];
    for compacts in [false, true] {
        if compacts {
            net.compact();
        }
        net.stop(Stop::PowerCut);
        net.jump_clock(-86_400);
        net.start().unwrap();
        assert_eq!(dates(&net), expected);
    }
    net.abandon();
    let copy = FakeDisk::new(0);
    Snapshot::read(&disk, FIRST_MILLIS).unwrap().copy_to(&copy).unwrap();
    let net = Net::on(&copy, |_| {});
    assert_eq!(dates(&net), expected);
    net.abandon();
}
