/**
 * A volume's part in a transfer. `scratch`: a snapshot's data, restored to be read. `filling`: a new volume that is not whole
 * yet. `rewinding`: it is being rolled back. The original of a move is `moving`, and `leaving` once it takes no new mounts. Its copy
 * is `arriving`, and `arrived` once it is whole.
 */
export const TRANSFER_STATES = ['scratch', 'filling', 'rewinding', 'moving', 'leaving', 'arriving', 'arrived'] as const;

/** Keeps a volume from being used while a transfer has it. */
export interface TransferMark {
  readonly state: (typeof TRANSFER_STATES)[number];
  readonly id: string;
}
