import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { type ConnectorsLab, startConnectors } from '../../connectors.js';
import type { GuestLab } from '../../labs.js';

/** One round with each transport. The rest is in long/connectors.test.ts. */
export function connectorTests(guest: Pick<GuestLab, 'dir' | 'run'>) {
  let lab: ConnectorsLab;
  beforeAll(async () => {
    lab = await startConnectors(guest);
  });
  afterAll(() => lab?.stop());

  it('logs in to an iSCSI target with CHAP, and out again', async () => {
    const { iqn, tid, addLun } = await lab.addTarget('short', { username: 'short', password: 'twelve bytes' });
    await lab.write(await lab.connect('lun', await addLun(1)), 'written');
    await lab.disconnect('lun');
    expect(readFileSync(lab.tgt.fileOf(tid, 1)).toString('latin1', 0, 7)).toBe('written');
    expect(await lab.sessions(iqn)).toBe(0);
  });

  it("connects to an NVMe subsystem, and finds another of its namespaces as a cloud's disk", async () => {
    const { nqn, addNamespace, fileOf } = await lab.addSubsystem('short');
    const [first, second] = [await addNamespace(1), await addNamespace(2)];
    await lab.write(await lab.connect('namespace', first), 'one');
    await lab.write(await lab.connect('plugged', { kind: 'disk', wwn: second.nguid }), 'two');
    await lab.disconnect('plugged');
    await lab.disconnect('namespace');
    expect(await lab.sh(`head -qc3 ${fileOf(1)} ${fileOf(2)}`)).toBe('onetwo');
    expect(await lab.sessions(nqn)).toBe(0);
  });
}
