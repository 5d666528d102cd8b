import { type Call, Refused, TemporaryMounts, inject } from '@hawser/sdk';
import type { Dataset } from '../dataset.js';
import { type Key, Keys, PROMPT } from '../keys.js';
import { UseDetector } from '../use-detector.js';

/**
 * After a crash, a volume's last acknowledged writes may be in its intent log alone, which no snapshot includes. ZFS replays
 * that when it mounts a dataset, or makes a zvol's device. Both need the key.
 */
export class IntentLogs {
  constructor(
    @inject(Keys) private readonly keys: Keys,
    @inject(TemporaryMounts) private readonly mounts: TemporaryMounts,
    @inject(UseDetector) private readonly useDetector: UseDetector,
  ) {}

  async replay(volume: Dataset, key: Key | undefined, call: Call): Promise<void> {
    const { name } = volume;
    if (key?.location === PROMPT && volume.text('keystatus') !== 'available') {
      throw new Refused(
        `The key of ${name} is not loaded, so ZFS cannot finish writes that a crash may have left. Mount it once, and move it again.`,
      );
    }
    await this.keys.load(volume, call);
    if (volume.isZvol || (await this.useDetector.isOpen(name, call))) return;
    const isLegacy = volume.text('mountpoint') === 'legacy';
    await this.mounts.use({ type: 'zfs', from: name, options: isLegacy ? [] : ['zfsutil'] }, call, () =>
      Promise.resolve(),
    );
  }
}
