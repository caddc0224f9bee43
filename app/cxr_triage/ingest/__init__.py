"""What comes in from the hospital: instances by STOW-RS and C-STORE, and messages by HL7."""
