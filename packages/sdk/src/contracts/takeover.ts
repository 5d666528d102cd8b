import type { Call } from './call.js';
import { type Token, contractToken } from './token.js';
import type { Attributes, Claim, Labels, Ref } from './volume-manager.js';

/** Another CSI driver's name for one of its volumes or snapshots. Outsiders only call it. */
export interface ForeignHandle {
  /** That driver's name, such as `rbd.csi.ceph.com`. */
  readonly driver: string;
  readonly kind: 'volume' | 'snapshot';
  readonly handle: string;
}

/** What a back end knows of another CSI driver, without asking the storage system. */
export interface ForeignDriver {
  /** Whether that driver could have made this handle. Any other is taken for a static volume's name. */
  isHandle(handle: string, kind: ForeignHandle['kind']): boolean;
  /** The node labels by which its volumes and classes name a node. A node that lacks one gets it, with its own name. */
  readonly nodeLabels?: readonly string[];
}

/** What another driver's records say of a volume or a snapshot that exists. */
export interface Foreign<Parameters = unknown> {
  /** It may be of any length. */
  readonly ref: Ref;
  /** As it was requested from that driver, such as `pvc-UID`. */
  readonly name: string;
  readonly claim?: Claim;
  /** That driver's handle of a snapshot's volume. */
  readonly volume?: string;
  /** It has a LUKS header, or gets one. Without a `provider`, its passphrase is the secret `encryptionPassphrase`. */
  readonly encryption?: { readonly provider?: string };
  /** A class that would make such a volume. `Fencer.verify` gets it when failover is turned on. */
  readonly parameters?: Parameters;
}

/**
 * Serving another driver's volumes and snapshots in place, under its handles. Back ends implement it. That driver must be
 * able to serve them again at any time, so nothing that it reads may be renamed or left out of date.
 */
export interface Takeover<Parameters = unknown> {
  /** Returns `undefined` for a driver that this back end cannot stand in for. It does no I/O. */
  foreignDriver(driver: string): ForeignDriver | undefined;

  /**
   * Says what a handle means, and changes nothing. Only that driver's records or the PersistentVolume's `attributes` may tie
   * the two together. Most calls have no attributes, and must still find what was adopted. Returns `undefined` only if it
   * surely does not exist. Throws `Refused`, with its name, for a layout or a feature that this back end does not know.
   */
  findForeign(foreign: ForeignHandle, call: Call, attributes?: Attributes): Promise<Foreign<Parameters> | undefined>;

  /**
   * Gives what `findForeign` found its first labels, unless it has some. From then on, every other part of the back end
   * treats that ref as one that it made itself. Several nodes may do this at once, and while the other driver has it mounted.
   */
  adoptForeign(foreign: ForeignHandle, ref: Ref, labels: Labels, call: Call): Promise<void>;

  /**
   * Removes that driver's records of a volume or a snapshot that is gone, and whatever else it kept for it. It leaves those
   * of one that exists. It follows each deletion, and each retry of one.
   */
  forgetForeign(foreign: ForeignHandle, call: Call): Promise<void>;

  /**
   * Whether there is proof that this block volume was made empty and never written to. It is asked under the hold, and only
   * then is a volume with no filesystem formatted. Never guess.
   */
  isForeignUnused?(ref: Ref, call: Call): Promise<boolean>;
}

/** The token by which a back end's `Takeover` is injected, replaced or wrapped. */
export const Takeover: Token<Takeover> = contractToken('Takeover');
