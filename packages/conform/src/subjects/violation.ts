/** A kernel broke a rule of the device, whatever values it gave. It ends up as the reason that a case failed. */
export class Violation extends Error {}
