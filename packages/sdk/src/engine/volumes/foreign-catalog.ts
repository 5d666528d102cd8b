import type { Parts } from '../../backend/parts.js';
import type { Call } from '../../contracts/call.js';
import type { Foreign, ForeignHandle } from '../../contracts/takeover.js';
import type { Attributes, Labels, Ref } from '../../contracts/volume-manager.js';
import { InvalidArgument, Unavailable } from '../../errors.js';
import { foreignEncryption } from '../encryption/encryption.js';
import { Operation } from '../operations/operation.js';
import { isPlainRef, looksLikeHandle } from './handle.js';
import { labelsOf } from './labels.js';

type Kind = ForeignHandle['kind'];

/** What a request says of a foreign handle. Without a `driver`, only what was adopted before is found. */
export interface ForeignHints {
  readonly driver?: string;
  readonly attributes?: Attributes;
}

/** Maps the handles of the drivers that were taken over to the back end's refs. What it finds gets labels at its first use. */
export class ForeignCatalog {
  constructor(
    private readonly backend: Parts,
    readonly drivers: readonly string[],
    private readonly home: string,
  ) {
    for (const driver of drivers) this.requireKnown(driver);
  }

  requireKnown(driver: string): NonNullable<Parts['takeover']> {
    const { name, takeover } = this.backend;
    if (takeover?.foreignDriver(driver)) return takeover;
    throw new InvalidArgument(
      `The ${name} back end cannot take over ${driver}. Check the back end, and the name with \`kubectl get csidriver\`.`,
    );
  }

  /** The node labels that these drivers' volumes name their nodes by. */
  nodeLabels(): string[] {
    return this.drivers.flatMap((driver) => this.backend.takeover?.foreignDriver(driver)?.nodeLabels ?? []);
  }

  isHandle({ driver, kind, handle }: ForeignHandle): boolean {
    // CSI's limit, which also keeps it within a label.
    const isPlain = /^[!-~]{1,128}$/.test(handle) && !looksLikeHandle(handle);
    return isPlain && this.backend.takeover?.foreignDriver(driver)?.isHandle(handle, kind) === true;
  }

  /** What a handle may stand for. Two drivers can have handles of one form, so a request that names its driver is believed. */
  candidates(handle: string, kind: Kind, named?: string): ForeignHandle[] {
    if (named !== undefined && !this.drivers.includes(named))
      throw new Unavailable(`This Hawser has not taken over ${named}. Start every one with --take-over ${named}.`);
    const drivers = named === undefined ? this.drivers : [named];
    return drivers.map((driver) => ({ driver, kind, handle })).filter((foreign) => this.isHandle(foreign));
  }

  /** Asks the back end, and changes nothing. */
  async read(foreign: ForeignHandle, attributes: Attributes | undefined, call: Call): Promise<Foreign | undefined> {
    const takeover = this.requireKnown(foreign.driver);
    if (!this.isHandle(foreign)) return undefined;
    const found = await call.step(`reading the records of ${foreign.driver}`, () =>
      takeover.findForeign(foreign, call, attributes),
    );
    if (found && !isPlainRef(found.ref))
      throw new InvalidArgument(`"${found.ref}" cannot be taken over, since its name has unusual characters.`);
    return found;
  }

  /** Returns what `get` gives for the handle's ref. The caller checks whose labels it has. */
  async find<T extends { readonly labels: Labels }>(
    { handle, kind }: Pick<ForeignHandle, 'handle' | 'kind'>,
    { driver, attributes }: ForeignHints,
    call: Call,
    get: (ref: Ref) => Promise<T | undefined>,
  ): Promise<T | undefined> {
    const failures: unknown[] = [];
    for (const foreign of this.candidates(handle, kind, driver)) {
      // Credentials for one driver's storage may have no rights on another's.
      const found = await this.read(foreign, attributes, call).catch((error: unknown) => void failures.push(error));
      if (!found) continue;
      const item = await get(found.ref);
      if (driver === undefined || item?.labels.hawser !== undefined) return item;
      await call.step('taking it over', () =>
        this.requireKnown(driver).adoptForeign(foreign, found.ref, this.labelsOf(foreign, found), call),
      );
      const adopted = await get(found.ref);
      if (adopted?.labels.hawser !== undefined) return adopted;
      throw new Unavailable(`${found.ref} changed while it was being taken over. Try again.`);
    }
    if (failures.length > 0) throw failures[0];
    return undefined;
  }

  /** Follows a deletion. It does nothing for any other handle. */
  async forget(handle: string, kind: Kind, call: Call, driver = driverOf(call)): Promise<void> {
    for (const foreign of this.candidates(handle, kind, driver)) {
      await call.step(`removing the records of ${foreign.driver}`, () =>
        this.requireKnown(foreign.driver).forgetForeign(foreign, call),
      );
    }
  }

  /** There is no blank mark, since the other driver would not clear it. */
  private labelsOf(takenOver: ForeignHandle, { ref, name, claim, volume, encryption }: Foreign): Labels {
    return labelsOf(
      {
        name,
        claim,
        takenOver,
        request: 'foreign',
        home: this.home,
        origin: volume,
        contents: 'used',
        failover: 'manual',
        recycle: false,
        // Its owner has not agreed to show the storage which blocks are in use.
        ...(encryption && { encryption: foreignEncryption(takenOver, encryption.provider), trimMs: 0 }),
      },
      ref,
    );
  }
}

export function driverOf(call: Call): string | undefined {
  return call instanceof Operation ? call.driver : undefined;
}
